"""Reads the weights in a model's files without building the model, so that none of its code is needed."""

import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import tensorflow as tf

from trimtab.serving import Array

_IN_ARCHIVE = "model.weights.h5"
_NOT_WEIGHTS = ("optimizer", "metrics", "_CHECKPOINTABLE_OBJECT_GRAPH")


def stored_weights(path: Path) -> Iterator[tuple[str, Array]]:
    """Of a `.keras` file or folder, an HDF5 file or a SavedModel. Raises `OSError` for one that is damaged."""
    try:
        if (path / "saved_model.pb").exists():
            reader = tf.train.load_checkpoint(str(path / "variables" / "variables"))
            for key in sorted(reader.get_variable_to_shape_map()):
                if not key.startswith(_NOT_WEIGHTS):
                    yield key.removesuffix("/.ATTRIBUTES/VARIABLE_VALUE"), np.asarray(reader.get_tensor(key))
            return
        with ExitStack() as stack:
            source: Any = path / _IN_ARCHIVE if path.is_dir() else path
            if path.suffix == ".keras" and path.is_file():
                source = stack.enter_context(stack.enter_context(zipfile.ZipFile(path)).open(_IN_ARCHIVE))
            yield from _in_hdf5(stack.enter_context(h5py.File(source, "r")))
    except (zipfile.BadZipFile, KeyError, ValueError, RuntimeError, tf.errors.OpError) as error:
        raise OSError(str(error)) from None


def _in_hdf5(file: h5py.File) -> Iterator[tuple[str, Array]]:
    found: list[Any] = []
    file.visititems(lambda _, item: found.append(item))  # It follows no link to another file.
    for item in found:
        if not isinstance(item, h5py.Dataset) or item.name.lstrip("/").startswith(_NOT_WEIGHTS):
            continue
        # Keras writes none of these. They could read other files, or claim far more than the file holds.
        if item.is_virtual or item.external or item.nbytes > 1000 * max(1, item.id.get_storage_size()):
            raise OSError(f"{item.name} is not stored in the file")
        values = np.asarray(item[()])
        if item.attrs.get("dtype") == "bfloat16":
            values = values.view(tf.bfloat16.as_numpy_dtype).astype(np.float32)
        layer = item.parent.attrs.get("name")
        yield f"{layer}/{item.name.rpartition('/')[2]}" if layer else item.name.lstrip("/"), values
