"""Refuses wrong arguments when a loader is made, and not later inside a graph or a worker."""

from numbers import Integral
from typing import Any

import numpy as np

from trimtab.dataset.shards import Order
from trimtab.errors import InputError


def whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} is {value!r}. Pass a whole number, at least {least}.")
    return int(value)


def flag(name: str, value: Any) -> bool:
    if not (isinstance(value, Integral | np.bool_) and value in (0, 1)):
        raise InputError(f"{name} is {value!r}. Pass True or False.")
    return bool(value)


def checked_order(shuffle: Any, seed: Any, epoch: Any, shard: Any, num_shards: Any) -> Order:
    order = Order(
        flag("shuffle", shuffle),
        whole_number("seed", seed, 0),
        whole_number("epoch", epoch, 0),
        whole_number("shard", shard, 0),
        whole_number("num_shards", num_shards, 1),
    )
    if order.shard >= order.num_shards:
        raise InputError(f"shard is {shard} and num_shards is {num_shards}. Count shards from 0.")
    return order
