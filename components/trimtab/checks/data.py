"""Finds values that would poison training: NaN, infinity, missing values, bad ids and weights, broken images."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass

import numpy as np

from trimtab.dataset.layout import ROW_ID, Array, Batch
from trimtab.dataset.reader import Dataset
from trimtab.serving import images
from trimtab.serving.encoder import NOT_FILLED, Column, Encoding
from trimtab.store.manifest import Verdict

_MOST_LISTED = 5
_IMAGES_AT_ONCE = 64
_WORDS = {"a missing value": "a missing value (null or NaN)", "NaN": "NaN (or a null inside a list)"}
_ADVICE = {
    "NaN": "Filter or correct those rows in source.sql",
    "infinity": "Filter or correct those rows in source.sql; a value beyond float32's range also ends up infinite",
    "a missing value": "Correct those rows, or set missing: fill or drop",
    "a null inside a list": "Remove such items with array_compact in source.sql, or filter those rows",
    "a missing weight": "Give those rows a weight in source.sql, or filter them",
    "a negative weight": "Correct those rows in source.sql: a weight is 0 or more",
    "a broken image": f"Remove or replace it: an image is a whole file in one of {', '.join(images.FORMATS)}",
    "an id out of range": "The dataset was changed after it was written: use a new run id",
}


@dataclass
class Finding:
    """The first row with one kind of fault in one column."""

    column: str
    fault: str
    file: str
    position: int
    """In that file, from 0."""
    row_id: int
    rows: int = 0
    """With this fault, in all splits."""


def scan_splits(
    splits: Mapping[str, Dataset], encoding: Encoding, source_rows: Mapping[str, tuple[str, int | None]]
) -> Verdict:
    """`source_rows` has, for some columns, the file and position of the first bad row in the source."""
    findings: dict[tuple[str, str], Finding] = {}
    for dataset in splits.values():
        fields = dataset.fields([ROW_ID, *encoding.stored_names])
        for piece in dataset.row_groups():
            batch, file = dataset.read(piece, fields), dataset.layout.files[piece.file]
            for column in encoding.columns:
                for fault, bad in _faults(column, batch):
                    if bad.any():
                        rows = np.flatnonzero(bad.reshape(piece.rows, -1).any(axis=1))
                        position = sum(file.row_groups[: piece.row_group]) + int(rows[0])
                        first = Finding(
                            column.name, fault, str(dataset.root / file.path), position, int(batch[ROW_ID][rows[0]])
                        )
                        findings.setdefault((column.name, fault), first).rows += len(rows)
    if not findings:
        rows_read = sum(dataset.num_rows for dataset in splits.values())
        message = f"No NaN, infinity or missing value in {rows_read:,} rows of {len(encoding.columns)} columns."
        return Verdict(name="scan-data", passed=True, message=message)
    found = list(findings.values())
    lines = [_worded(finding, source_rows.get(finding.column)) for finding in found[:_MOST_LISTED]]
    if len(found) > _MOST_LISTED:
        lines.append(f"{len(found) - _MOST_LISTED} more findings are in summary.json.")
    details = {"findings": list(map(asdict, found))}
    return Verdict(name="scan-data", passed=False, message="\n".join(lines), details=details)


def _faults(column: Column, batch: Batch) -> Iterator[tuple[str, Array]]:
    """Each with a bool array that has the rows on its first axis."""
    if column.kind == "sparse":
        rows = column.feed(batch)[column.name]
        yield "NaN", rows.rows_with(np.isnan(rows.values))
        yield "infinity", rows.rows_with(np.isinf(rows.values))
        yield "an id out of range", rows.rows_with((rows.indices < 0) | (rows.indices >= rows.width))
        return
    values = batch[column.name]
    if column.kind == "image":
        yield "a missing value", np.array([blob is None and column.fill is None for blob in values])
        yield "a broken image", _broken(values, column)
        return
    real = batch[column.mask_name] if column.kind == "sequence" else None
    if column.has_ids:
        absent = values == NOT_FILLED
        yield "an id out of range", (values < NOT_FILLED) | (values >= column.vocabulary_size)
    elif values.dtype.kind == "f" and not np.isfinite(values).all():
        absent = np.isnan(values)
        yield "infinity", np.isinf(values)
    else:
        absent = np.zeros(len(values), bool)
    if column.kind == "weight":
        yield "a missing weight", absent
        yield "a negative weight", values < 0
    elif real is not None:
        absent = absent.reshape(len(values), -1).any(axis=1)
        yield "a missing value", absent & ~real[:, 0]
        yield "a null inside a list" if column.has_ids else "NaN", absent & real[:, 0]
    else:
        yield "NaN" if column.kind == "tensor" else "a missing value", absent


def _broken(blobs: Array, column: Column) -> Array:
    broken = np.zeros(len(blobs), bool)
    for start in range(0, len(blobs), _IMAGES_AT_ONCE):
        _, faults = images.decode_all(blobs[start : start + _IMAGES_AT_ONCE], column.shape)
        broken[[start + row for row in faults]] = True
    return broken


def _worded(finding: Finding, source_row: tuple[str, int | None] | None) -> str:
    fault, source = _WORDS.get(finding.fault, finding.fault), ""
    if source_row:
        file, row = source_row
        source = f" The column's first bad row in the source is {'' if row is None else f'row {row} of '}{file}."
    return (
        f"Column '{finding.column}' has {fault} in {finding.rows:,} row{'s' * (finding.rows > 1)}, first in row "
        f"{finding.position} of {finding.file} (rows count from 0).{source} {_ADVICE[finding.fault]}."
    )
