"""Scans any dataset for NaN, infinity and nulls, and reads the rows that a model is scanned on."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from trimtab.dataset.format import codecs
from trimtab.dataset.format.layout import ROW_ID, SPLITS, Array, Batch, Field
from trimtab.dataset.format.ragged import Ragged
from trimtab.dataset.metadata import METADATA_FILE
from trimtab.dataset.reader import Dataset, open_dataset
from trimtab.dataset.stream.data_files import OpenFiles, naming_damage
from trimtab.errors import InputError, suggest
from trimtab.runs.results import Verdict
from trimtab.runs.run_folder import MANIFEST_FILE
from trimtab.runs.summary import ENCODING_FILE, RAW_FOLDER
from trimtab.scans.data import Finding, scan_splits
from trimtab.serving import ColumnError, Encoding
from trimtab.serving.columns import is_list, lengths, plain
from trimtab.spec.graph import DATASETS_FOLDER
from trimtab.store.location import Location

Hit = tuple[str, str, Array]
"""A column or a struct's member, a fault, and the rows that have it. A row may occur several times."""

_MOST_LISTED = 5
_NULL, _NULL_INSIDE, _TOO_LARGE = "a missing value", "a null inside a list", "a value beyond float32"
_SPARK_VECTOR = ["type", "size", "indices", "values"]
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_FILL = "A model would be fed NaN: fill or drop those rows, or pass --allow-nulls if your pipeline does"
_ADVICE = {
    "NaN": "Filter or correct those rows: a ReLU can hide a NaN, so a finite loss would not show it",
    "infinity": "Filter or correct those rows, and look for a division by zero where the column is made",
    _NULL: _FILL,
    _NULL_INSIDE: _FILL,
    "a broken image": "Remove or replace those rows",
    "a broken array": "It does not decode as the schema declares: write those rows again",
}


def scan_datasets(datasets: Sequence[Dataset], columns: Sequence[str] | None, allow_nulls: bool) -> Verdict:
    """Reads a row group at a time. What cannot poison training, such as a null in text, is listed under `notes`."""
    faults: dict[tuple[str, str], Finding] = {}
    notes: dict[tuple[str, str], Finding] = {}
    for dataset in datasets:
        fields = dataset.fields(columns)
        # Whoever gives Petastorm a schema says for each field whether it may be null.
        declares_nulls = dataset.layout.format == "petastorm" and not any(f.checksums for f in dataset.layout.files)
        ids = [field for field in dataset.layout.fields if field.name == ROW_ID and field.dtype == "int64"]
        needed, files = list(dict.fromkeys([*fields, *ids])), OpenFiles(dataset.root)
        for piece in dataset.row_groups():
            file = dataset.layout.files[piece.file]
            with naming_damage(dataset.root / file.path, piece.row_group):
                stored = dataset.read_stored(piece, needed, files)
            for field in fields:
                for (name, fault, rows), kind in _hits(plain(stored[field.name]), field):
                    if not len(rows):
                        continue
                    if fault in (_NULL, _NULL_INSIDE):
                        is_declared = declares_nulls and fault == _NULL and kind != "float"
                        rejects = not (allow_nulls or is_declared or kind == "other")
                    else:
                        rejects = fault != _TOO_LARGE
                    row = int(rows.min())
                    row_id = stored[ROW_ID][row].as_py() if ids else None
                    position = sum(file.row_groups[: piece.row_group]) + piece.start + row
                    first = Finding(name, fault, str(dataset.root / file.path), position, row_id)
                    (faults if rejects else notes).setdefault((name, fault), first).rows += len(np.unique(rows))
    return _verdict(list(faults.values()), list(notes.values()), datasets, len(datasets[0].fields(columns)))


def _verdict(faults: list[Finding], notes: list[Finding], datasets: Sequence[Dataset], columns: int) -> Verdict:
    faults.sort(key=lambda finding: finding.fault in (_NULL, _NULL_INSIDE))
    rows = sum(dataset.num_rows for dataset in datasets)
    lines = [f"{finding.sentence(finding.fault)} {_ADVICE[finding.fault]}." for finding in faults[:_MOST_LISTED]]
    if len(faults) > _MOST_LISTED:
        lines.append(f"{len(faults) - _MOST_LISTED} more findings are in the output of --json.")
    if not faults:
        size = f"{rows:,} row{'s' * (rows != 1)} of {columns} column{'s' * (columns != 1)}"
        lines.append(f"No NaN or infinity in {size}." if rows else "There are no rows to scan.")
    if notes:
        listed = [f"'{n.column}' has {n.fault} in {n.rows:,} row{'s' * (n.rows > 1)}" for n in notes[:_MOST_LISTED]]
        more = f"; and {len(notes) - _MOST_LISTED} more" if len(notes) > _MOST_LISTED else ""
        lines.append(f"No reason to reject, but note: {'; '.join(listed)}{more}.")
    details = {
        "cause": faults[0].cause if faults else None if rows else "no_rows",
        "rows": rows,
        "findings": [finding.to_json() for finding in faults],
        "notes": [finding.to_json() for finding in notes],
    }
    return Verdict(name="scan-data", passed=not faults if rows else None, message="\n".join(lines), details=details)


def _hits(column: pa.Array, field: Field) -> Iterator[tuple[Hit, str]]:
    """Each with what the values are: `float`, another `number`, or `other`."""
    rows = np.arange(len(column))
    if field.codec in ("plain", "list"):
        yield from _in_arrow(column, field.name, rows, _NULL)
        return
    kind = "float" if field.dtype.startswith("float") else "number" if field.is_numeric else "other"
    is_null = column.is_null().to_numpy(zero_copy_only=False)
    yield (field.name, _NULL, rows[is_null]), kind
    if not is_null.all():
        yield from ((hit, kind) for hit in _in_codec(column.drop_null(), field, rows[~is_null]))


def _in_arrow(column: pa.Array, name: str, rows: Array, null_fault: str) -> Iterator[tuple[Hit, str]]:
    """`rows` has the row that each of the column's items belongs to."""
    column = plain(column.storage if isinstance(column, pa.ExtensionArray) else column)
    kind = _kind(column.type)
    if column.null_count:
        is_null = column.is_null().to_numpy(zero_copy_only=False)
        yield (name, null_fault, rows[is_null]), kind
        if is_null.all():
            return
        if not pa.types.is_floating(column.type):
            column, rows = column.drop_null(), rows[~is_null]
    if pa.types.is_map(column.type):
        column = pa.ListArray.from_arrays(column.offsets, column.values)
    if is_list(column.type):
        yield from _in_arrow(column.flatten(), name, np.repeat(rows, lengths(column)), _NULL_INSIDE)
    elif pa.types.is_struct(column.type):
        members = [member.name for member in column.type]
        if members == _SPARK_VECTOR:  # A dense one has no size and no indices.
            yield from _in_arrow(column.field("values"), name, rows, null_fault)
        else:
            for member, values in zip(members, column.flatten(), strict=True):
                yield from _in_arrow(values, f"{name}.{member}", rows, null_fault)
    elif pa.types.is_floating(column.type):
        values = column.to_numpy(zero_copy_only=False)
        if column.null_count:
            valid = pc.is_valid(column).to_numpy(zero_copy_only=False)
            values, rows = values[valid], rows[valid]
        yield from ((hit, kind) for hit in _in_numbers(values, name, rows))


def _kind(kind: pa.DataType) -> str:
    while is_list(kind) or pa.types.is_dictionary(kind) or isinstance(kind, pa.BaseExtensionType):
        kind = kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind.value_type
    if pa.types.is_floating(kind) or (pa.types.is_struct(kind) and [member.name for member in kind] == _SPARK_VECTOR):
        return "float"
    return "number" if pa.types.is_integer(kind) or pa.types.is_decimal(kind) else "other"


def _in_codec(column: pa.Array, field: Field, rows: Array) -> Iterator[Hit]:
    try:
        values: Any = codecs.decode(column, field)
    except ColumnError:
        if len(column) == 1:
            yield field.name, "a broken image" if field.codec == "image" else "a broken array", rows
        else:
            for half in (slice(None, len(column) // 2), slice(len(column) // 2, None)):
                yield from _in_codec(column[half], field, rows[half])
        return
    if not field.dtype.startswith(("float", "complex")):
        return
    if isinstance(values, Ragged):
        values, rows = values.values, np.repeat(rows, values.lengths)
    elif values.dtype == object:
        values, rows = np.concatenate([row.ravel() for row in values]), np.repeat(rows, [row.size for row in values])
    yield from _in_numbers(values, field.name, rows)


def _in_numbers(values: Array, name: str, rows: Array) -> Iterator[Hit]:
    """`rows` goes with the first axis."""

    def having(is_bad: Array) -> Array:
        return np.asarray(rows[is_bad.any(axis=tuple(range(1, values.ndim)))])

    is_finite = np.isfinite(values)
    if not is_finite.all():
        yield name, "NaN", having(np.isnan(values))
        yield name, "infinity", having(np.isinf(values))
    if values.dtype == np.float64:
        yield name, _TOO_LARGE, having(is_finite & (np.abs(values) > _FLOAT32_MAX))


def scan_location(location: Location, columns: Sequence[str] | None, allow_nulls: bool) -> Verdict:
    """A run's datasets are judged as its scan-data step would, since there a missing category is a number."""
    splits = {part.name: open_dataset(part) for part in _parts(location)}
    attempt = _materialized(location)
    if attempt is None or columns:
        return scan_datasets(list(splits.values()), columns, allow_nulls)
    result = ((attempt / MANIFEST_FILE).read_json() or {}).get("result", {})
    encoding = Encoding.from_json((attempt / ENCODING_FILE).read_json())
    return scan_splits(splits, encoding, result.get("first_bad_rows", {}))


def first_rows(uri: str, columns: Sequence[str] | None, rows: int, are_raw: bool = False) -> Batch:
    """The first rows of a dataset or a CSV file. Of a run's datasets, `are_raw` takes the raw validation rows."""
    location = Location.of(uri)
    if location.name.lower().endswith(".csv") and location.info().is_file:
        batch = _csv_rows(location, columns, rows)
    else:
        attempt = _materialized(location) if are_raw else None
        dataset = open_dataset(attempt / RAW_FOLDER / "validation" if attempt else _parts(location)[0])
        batch = next(dataset.batches(rows, columns, shuffle=False), {})
    if not batch or not len(next(iter(batch.values()))):
        raise InputError(f"--data: {location} has no rows.")
    return batch


def _csv_rows(file: Location, columns: Sequence[str] | None, rows: int) -> Batch:
    try:
        with file.open_read() as source:
            frame = pd.read_csv(source, nrows=rows)
    except ValueError as error:
        raise InputError(f"--data: {file} is not UTF-8 with commas and a header ({error}). Give Parquet.") from None
    for name in columns or ():
        if name not in frame:
            raise InputError(f"{file} has no column '{name}'. {suggest(name, frame.columns)}")
    return {name: frame[name].to_numpy() for name in columns or frame.columns}


def _parts(location: Location) -> list[Location]:
    is_split = not location.info().is_file and all((location / name / METADATA_FILE).exists() for name in SPLITS)
    return [location / name for name in SPLITS] if is_split else [location]


def _materialized(location: Location) -> Location | None:
    """The materialize step's folder, for a run's datasets or one of them."""
    datasets = location.parent if location.name in SPLITS else location
    return datasets.parent if datasets.name == DATASETS_FOLDER and (datasets.parent / ENCODING_FILE).exists() else None
