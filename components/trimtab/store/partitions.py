"""What the names of files and folders say in a table that is partitioned as Hive does it."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from urllib.parse import unquote

import pyarrow as pa

_NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"
_CALENDAR_NAME = re.compile(r"(.*[_ ])?(month|mon|mm|m|week|day|dd|d|hour|hr|hh|h|minute|min)", re.I)
_WHOLE = r"0|-?[1-9]\d*"
_FLOAT = r"-?(0|[1-9]\d*)(\.\d+)?|-?\d(\.\d+E|(\.\d+)?e[-+])-?\d+"
_NOT_FINITE = {"NaN", "nan", "Infinity", "-Infinity", "inf", "-inf"}
_TIME = r"\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d(\.\d+)?Z?)?"
_FLOAT_DIGITS = 17


def is_hidden(name: str) -> bool:
    """True for a relative path that holds no rows, such as `_SUCCESS`. The folder `_c0=1` is a partition."""
    *folders, file = name.split("/")
    in_hidden_folder = any(part.startswith((".", "_")) and "=" not in part for part in folders)
    return in_hidden_folder or file.startswith((".", "_")) or file.endswith("._COPYING_")


def segments(uri: str) -> list[str]:
    """The names in a path, without its scheme and its host or bucket, which each reader spells in its own way."""
    return [name for name in re.sub(r"^\w+:(//[^/]*)?", "", uri).split("/") if name]


def depth_of(path: str) -> int:
    """How many names lead to a folder, or to the matches of a glob. Only the folders below give columns."""
    return len(segments(path if re.match(r"\w+:/", path) else os.path.abspath(path)))


def partition_values(name: str) -> dict[str, str]:
    """What the folders in a relative path say, as in `day=2026-03-01/part-0.parquet`."""
    pairs = (folder.partition("=") for folder in name.split("/")[:-1])
    return {unquote(key): unquote(value) for key, equals, value in pairs if key and equals}


def partition_texts(names: Sequence[str]) -> dict[str, pa.Array]:
    """Returns each partition column with a text for each file. It is null where a file has no such folder."""
    found = [partition_values(name) for name in names]
    return {
        key: pa.array([None if (text := values.get(key)) == _NULL_FOLDER else text for values in found], pa.string())
        for key in dict.fromkeys(key for values in found for key in values)
    }


def typed(name: str, texts: pa.Array, declared: pa.DataType | None = None) -> pa.Array:
    """Returns a partition column in the declared type if that fits, or else in the type that its texts are written in.

    It stays text wherever a number would lose something, as with `007`, or `1.1` beside `1.10`.
    """
    distinct = texts.drop_null().unique().to_pylist()
    for kind in [*([declared] if declared else []), *_candidates(name, distinct)]:
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            values = _cast(texts, kind)
            if len(values.drop_null().unique()) == len(distinct):
                return values
    return texts


def as_folders(values: Mapping[str, pa.Scalar]) -> str:
    """The relative path that a file with these partition values would have."""
    return "".join(f"{name}={value.cast(pa.string())}/" for name, value in values.items())


def _candidates(name: str, texts: list[str]) -> list[pa.DataType]:
    """The types that Spark tries, the narrowest first."""

    def all_are(pattern: str, among: list[str] = texts) -> bool:
        return bool(among) and all(re.fullmatch(pattern, text, re.ASCII) for text in among)

    # Months, days and hours are padded so that their folders sort.
    if all_are(_WHOLE) or (_CALENDAR_NAME.fullmatch(name) and all_are(r"\d\d?")):
        return [pa.int32(), pa.int64(), pa.decimal128(min(38, max(len(text.lstrip("-")) for text in texts)))]
    if all_are(_FLOAT, finite := [text for text in texts if text not in _NOT_FINITE]):
        has_one_scale = len({len(text.partition(".")[2]) for text in finite}) == 1
        has_padding = any(re.fullmatch(r".*\.\d+0", text) and "e" not in text.lower() for text in finite)
        digits = max(len(re.sub(r"[eE].*|\D", "", text).strip("0")) for text in finite)
        return [pa.float64()] if digits <= _FLOAT_DIGITS and (has_one_scale or not has_padding) else []
    return [pa.date32(), pa.timestamp("us", "UTC"), pa.timestamp("ns", "UTC")] if all_are(_TIME) else []


def _cast(texts: pa.Array, kind: pa.DataType) -> pa.Array:
    if not pa.types.is_timestamp(kind):
        return texts.cast(kind)
    # Arrow wants a zone in the text just where the type has one, and Spark writes none.
    bare = [text and re.sub(r"Z$", "", re.sub(r"(\.\d{6})000(?=Z?$)", r"\1", text)) for text in texts.to_pylist()]
    return pa.array(bare, pa.string()).cast(pa.timestamp(kind.unit)).cast(kind)
