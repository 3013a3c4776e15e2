"""Petastorm's schema: a pickle of its `Unischema`, written without the library, which needs an older Arrow."""

import io
import keyword
import pickle
import re
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from trimtab.dataset.format.layout import ROW_ID, Field


class _Unischema:
    real_name = "petastorm.unischema", "Unischema"


class _UnischemaField(tuple[Any, ...]):
    real_name = "petastorm.unischema", "UnischemaField"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(self)


class _NdarrayCodec:
    real_name = "petastorm.codecs", "NdarrayCodec"


class _CompressedNdarrayCodec:
    real_name = "petastorm.codecs", "CompressedNdarrayCodec"


class _ImageCodec:
    real_name = "petastorm.codecs", "CompressedImageCodec"

    def __init__(self, image_format: str) -> None:
        self._image_codec, self._quality = f".{image_format}", 80


class _Decimal:
    real_name = "decimal", "Decimal"


class _Bool:
    real_name = "numpy", "bool_"  # NumPy 2 would pickle it as `numpy.bool`, which NumPy 1 lacks.


class _Pickler(pickle._Pickler):
    """Writes each stand-in class under the name of the class that it stands for."""

    def save(self, obj: Any, save_persistent_id: bool = True) -> None:
        # Not in `save_global`, which is passed over in a program that has imported dill.
        if not isinstance(obj, type):
            super().save(obj, save_persistent_id)  # type: ignore[misc]
            return
        module, real = getattr(obj, "real_name", (obj.__module__, obj.__name__))
        self.write(pickle.GLOBAL + f"{module}\n{real}\n".encode())  # type: ignore[attr-defined]


_TYPES: dict[str, type] = {"decimal": _Decimal, "bool": _Bool}


def dump(fields: Sequence[Field]) -> bytes:
    """The row id is left out: Petastorm makes a named tuple of the fields, which cannot start with `_`."""
    by_name = OrderedDict((field.column, _field(field)) for field in fields if field.column != ROW_ID)
    schema = _Unischema()
    shortcuts = {name: field for name, field in by_name.items() if name not in ("fields", "create_schema_view")}
    schema.__dict__.update(shortcuts, _name="Trimtab", _fields=by_name)
    buffer = io.BytesIO()
    _Pickler(buffer, protocol=2).dump(schema)
    return buffer.getvalue()


def stored_names(names: Sequence[str]) -> dict[str, str]:
    """For each name that cannot be a field of a named tuple, one that can."""
    taken, renamed = set(names), {}
    for name in names:
        if name == ROW_ID or (name.isidentifier() and not name.startswith("_") and not keyword.iskeyword(name)):
            continue
        stored = re.sub(r"^(?![A-Za-z])", "c_", re.sub(r"\W", "_", name, flags=re.ASCII))
        while stored in taken or keyword.iskeyword(stored):
            stored += "_"
        taken.add(stored)
        renamed[name] = stored
    return renamed


def _field(field: Field) -> _UnischemaField:
    if field.image_format and field.codec == "plain":
        field = replace(field, dtype="uint8", shape=(None, None, None))
    numpy_type = _TYPES.get(field.dtype) or np.dtype(field.dtype).type
    # A scalar needs no codec, and Petastorm's would make reading depend on pyspark.
    by_name = {"ndarray": _NdarrayCodec(), "compressed_ndarray": _CompressedNdarrayCodec()}
    codec = _ImageCodec(field.image_format) if field.image_format else by_name.get(field.codec)
    return _UnischemaField((field.column, numpy_type, field.shape, codec, field.has_nulls))
