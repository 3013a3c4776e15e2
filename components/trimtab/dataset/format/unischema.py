"""Petastorm's pickled `Unischema`, written and read without the library. Those from its release 0.4.0 on are read."""

import io
import keyword
import pickle
import re
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from trimtab.dataset.format.layout import ROW_ID, Codec, Field
from trimtab.dataset.format.pickles import Call, Name, PickleRefused, describe

_CODECS: dict[str, Codec] = {
    "petastorm.codecs.ScalarCodec": "plain",
    "petastorm.codecs.NdarrayCodec": "ndarray",
    "petastorm.codecs.CompressedNdarrayCodec": "compressed_ndarray",
    "petastorm.codecs.CompressedImageCodec": "image",
}
_SIZED = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
_SIZED += ["float16", "float32", "float64", "complex64", "complex128", "datetime64", "timedelta64"]
_NUMPY_TYPES = {name: name for name in _SIZED} | {"bool_": "bool", "bool": "bool", "object_": "object"}
_NUMPY_TYPES |= {"str_": "str", "unicode_": "str", "bytes_": "bytes", "string_": "bytes"}
_NUMPY_TYPES |= {"longlong": "int64", "ulonglong": "uint64"}
_PYTHON_TYPES = {"int": "int64", "long": "int64", "float": "float64", "bool": "bool", "object": "object"}
_PYTHON_TYPES |= {"str": "str", "unicode": "str", "bytes": "bytes", "bytearray": "bytes", "tuple": "object"}
_DTYPES = {
    **{f"numpy.{name}": dtype for name, dtype in _NUMPY_TYPES.items()},
    **{f"{module}.{name}": dtype for module in ("builtins", "__builtin__") for name, dtype in _PYTHON_TYPES.items()},
    "decimal.Decimal": "decimal",
    "datetime.date": "datetime64",
    "datetime.datetime": "datetime64",
}
_SPARK_NUMBERS = ("Boolean", "Byte", "Short", "Integer", "Long", "Float", "Double", "Decimal")
_SPARK_TYPES = (*_SPARK_NUMBERS, "String", "Char", "Varchar", "Binary", "Date", "Timestamp", "TimestampNTZ", "Array")
_RECONSTRUCTORS = ("copy_reg._reconstructor", "copyreg._reconstructor")
_NUMPY_SCALARS = ("numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar")
_FIELD = "petastorm.unischema.UnischemaField"
_RESTORE = "pyspark.serializers._restore"  # Older PySpark made every named tuple pickle through this.
# A pickle repeats a value for two bytes, so its size does not bound the work that it causes.
_MOST_FIELDS, _MOST_AXES = 100_000, 64

ALLOWED = frozenset(
    {
        *_CODECS,
        *_DTYPES,
        *(f"pyspark.sql.types.{name}Type" for name in _SPARK_TYPES),
        *_RECONSTRUCTORS,
        *_NUMPY_SCALARS,
        *(_FIELD, _RESTORE, "petastorm.unischema.Unischema", "collections.OrderedDict", "numpy.dtype"),
        "_codecs.encode",  # How protocol 2 spells bytes.
    }
)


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


def load_fields(data: bytes) -> list[Field]:
    """The declared fields: `has_nulls` is `nullable`, and a time's dtype has no unit. Raises `PickleRefused`."""
    schema = describe(data, ALLOWED)
    try:
        by_name = schema.state["_fields"]
        if isinstance(by_name, Call):  # Python 2 gave an OrderedDict its items as an argument.
            found = [pair[1] for pair in by_name.arguments[0]] if by_name.arguments else by_name.items.values()
        else:
            found = by_name.values()
        if len(found) > _MOST_FIELDS:
            raise ValueError
        fields = [_foreign_field(*_field_values(item)) for item in found]
    except (ValueError, LookupError, TypeError, AttributeError):
        raise PickleRefused("holds no Unischema") from None
    if not fields or len({field.name for field in fields}) < len(fields):
        raise PickleRefused("holds no fields, or two of one name")
    return fields


def _field_values(item: Call) -> Any:
    if item.function == _RESTORE or (item.function in _RECONSTRUCTORS and _class_of(item) == _FIELD):
        return item.arguments[2]
    if item.function != _FIELD:
        raise ValueError
    return item.arguments


def _foreign_field(name: Any, dtype: Any, shape: Any, codec: Any = None, nullable: Any = False) -> Field:
    if not isinstance(name, str) or not isinstance(shape, tuple | list | None) or len(shape or ()) > _MOST_AXES:
        raise TypeError
    kind = "plain" if codec is None else _CODECS[_class_of(codec)]
    image_format = "png"
    if kind == "image" and isinstance(given := (codec.state or {}).get("_image_codec"), str):
        image_format = given.lstrip(".") or image_format
    sizes = tuple(map(_size, shape or ()))
    return Field(name, _dtype(dtype), sizes, kind, bool(nullable), image_format=image_format * (kind == "image"))


def _class_of(instance: Call) -> str:
    return str(instance.arguments[0].path) if instance.function in _RECONSTRUCTORS else instance.function


def _dtype(declared: Any) -> str:
    if isinstance(declared, Name):
        return _DTYPES[declared.path]
    if declared is None:
        return "object"
    code = declared.arguments[0] if isinstance(declared, Call) and declared.function == "numpy.dtype" else declared
    if not isinstance(code, str) or len(code) > 20 or not code.isalnum():
        raise TypeError
    return _DTYPES["numpy." + np.dtype(code).type.__name__]


def _size(declared: Any) -> int | None:
    """Petastorm takes 0, like None, for any length."""
    if isinstance(declared, Call) and declared.function in _NUMPY_SCALARS:
        raw = declared.arguments[1]
        raw = raw.arguments[0] if isinstance(raw, Call) else raw
        if not isinstance(raw, str | bytes) or len(raw) > 8:
            raise TypeError
        declared = int.from_bytes(raw.encode("latin-1") if isinstance(raw, str) else raw, "little", signed=True)
    if not isinstance(declared, int | None):
        raise TypeError
    return int(declared) if declared and declared > 0 else None
