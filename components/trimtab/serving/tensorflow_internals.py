"""All that Trimtab needs of TensorFlow's private API. A test fails when any of it moves."""

import gc
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

NAMING_ATTRIBUTES = ("_class", "_gradient_op_type", "_user_specified_name")
"""The attributes in a graph that hold names, and so differ between graphs that compute the same."""


class DeviceFacts(NamedTuple):
    memory_bytes: int
    """What TensorFlow may use of a GPU. For a CPU it is a figure that means nothing."""
    description: str


def call_with_captures(function: Any, arguments: Sequence[tf.Tensor], captured: Sequence[tf.Tensor]) -> Any:
    """Runs a concrete function on other variables and constants than the `captured_inputs` that it was traced with."""
    return function._call_flat(list(arguments), list(captured))


def tables_with(handles: Sequence[tf.Tensor]) -> list[Any]:
    """Returns the lookup tables that have these handles, whatever holds them.

    Asking a table for its public `resource_handle` would create the resource of any that has none yet.
    """
    wanted, kind = set(map(id, handles)), tf.saved_model.experimental.TrackableResource
    tables = (one for one in gc.get_objects() if issubclass(type(one), kind))
    return [table for table in tables if id(vars(table).get("_resource_handle_value")) in wanted]


def device_facts(name: str) -> DeviceFacts:
    """`name` is such as `/device:GPU:0`."""
    from tensorflow.python.client import device_lib
    from tensorflow.python.eager import context

    # Without the process's own settings, this would take every GPU.
    found = next(one for one in device_lib.list_local_devices(context.context().config) if name.endswith(one.name))
    return DeviceFacts(int(found.memory_limit), found.physical_device_desc)
