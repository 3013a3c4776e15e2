"""Shuffled reading in batches, with nothing done to them."""

from collections.abc import Callable, Container
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np

from suite import workloads
from suite.digest import digest
from suite.race import Contender, Race, Target
from suite.readers import ours, with_mosaic, with_petastorm, with_tf_data

_Reader = partial(Contender, process="reading")
_POOLS = {"2 threads": ("thread", 2), "10 threads": ("thread", 10), "2 processes": ("process", 2)}


def arrays(stack: ExitStack) -> Race:
    work, folder = "shuffled reading, arrays", workloads.dataset("arrays")
    # Threads do not help it, since it decodes each row in Python.
    by_row = _petastorm("make_reader", with_petastorm.by_row, "arrays", ["2 processes"], most_turns=3)
    scans = [
        _Reader(f"PyArrow, {name}", ours.arrow_scan, {"folder": folder, "whole": name == "read_table"})
        for name in ("read_table", "to_batches")
    ]
    loaders = [replace(loader, most_turns=loader.most_turns or 5) for loader in _loaders("arrays")]
    targets = [
        Target(work, "Petastorm `make_reader`", "Trimtab", _names(by_row), 40, least=40),
        _beside_fastest(work, loaders),
        Target(work, "PyArrow's unshuffled scan", "Trimtab", _names(scans), 0.8, least=0.6),
    ]
    return Race([*scans, _ours("arrays"), *loaders, *by_row], targets, 11, digest([workloads.rows("arrays")]))


def table(stack: ExitStack) -> Race:
    loaders = _loaders("table")
    targets = [_beside_fastest("shuffled reading, table", loaders)]
    return Race([_ours("table"), *loaders], targets, digest=digest([workloads.rows("table")]))


def images(stack: ExitStack) -> Race:
    """The digest is of the pixels, so the contenders must agree with each other."""
    peers = _tf_data("images")
    target = Target("shuffled reading, compressed images", "`tf.data` on TFRecords", "Trimtab", _names(peers), 1.0)
    return Race([_ours("images"), *peers], [target], turns=11)


def photographs(stack: ExitStack) -> Race:
    work, labels = "photographs, resized to 224x224", workloads.rows("photographs")["label"]
    plain, smooth = _tf_data("photographs"), _tf_data("photographs", ", antialias", antialias=True)
    targets = [
        Target(work, "`tf.data` on TFRecords", "Trimtab", _names(plain), 1.2),
        Target(work, "`tf.data` with `antialias`, as Trimtab resizes", "Trimtab", _names(smooth), None),
    ]
    expected = digest([{"label": labels, "image": np.ones(len(labels))}])
    return Race([_ours("photographs"), *plain, *smooth], targets, digest=expected)


def sparse(stack: ExitStack) -> Race:
    peers = _tf_data("sparse")
    target = Target("shuffled reading, sparse rows", "`tf.data` on TFRecords", "Trimtab", _names(peers), None)
    return Race([_ours("sparse"), *peers], [target], digest=digest([workloads.rows("sparse")]))


def _ours(workload: str) -> Contender:
    return _Reader("Trimtab", ours.stream, {"folder": workloads.dataset(workload), "workload": workload})


def _tf_data(workload: str, suffix: str = "", **arguments) -> list[Contender]:
    arguments["workload"] = workload
    return [
        _Reader(f"tf.data, {name}{suffix}", with_tf_data.stream, arguments | {"is_autotuned": name == "autotuned"})
        for name in ("autotuned", "set by hand")
    ]


def _petastorm(
    name: str, turns: Callable, workload: str, pools: Container[str], most_turns: int | None = None
) -> list[Contender]:
    folder = workloads.dataset(workload)
    reader = partial(_Reader, environment="petastorm", is_frozen_between_turns=True, most_turns=most_turns)
    return [
        reader(f"{name}, {words}", turns, {"folder": folder, "pool": pool, "workers": workers})
        for words, (pool, workers) in _POOLS.items()
        if words in pools
    ]


def _loaders(workload: str) -> list[Contender]:
    by_group = _petastorm("make_batch_reader", with_petastorm.by_row_group, workload, _POOLS)
    mosaic = _Reader("Mosaic Streaming", with_mosaic.stream, {"workload": workload}, "mosaic", most_turns=3)
    return [*by_group, *_tf_data(workload), mosaic]


def _beside_fastest(work: str, loaders: list[Contender]) -> Target:
    return Target(work, "the fastest of `make_batch_reader`, `tf.data` and Mosaic", "Trimtab", _names(loaders), 2)


def _names(contenders: list[Contender]) -> list[str]:
    return [contender.name for contender in contenders]


RACES = {f"reading-{race.__name__}": race for race in (arrays, table, images, photographs, sparse)}
