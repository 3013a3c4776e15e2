"""Finds values that would poison training: NaN, infinity, missing categories, and ids out of range."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass

import numpy as np

from trimtab.dataset.layout import ROW_ID, Array
from trimtab.dataset.reader import Dataset
from trimtab.dataset.shards import plan_shards
from trimtab.serving.encoder import NOT_FILLED, Column, Encoding
from trimtab.store.manifest import Verdict

_MOST_LISTED = 5
_ADVICE = {
    "NaN": "Filter or correct those rows in source.sql",
    "infinity": "Filter or correct those rows in source.sql; a value beyond float32's range also ends up infinite",
    "a missing value": "Correct those rows, or set missing: fill or drop",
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
    splits: Mapping[str, Dataset], encoding: Encoding, source_rows: Mapping[str, tuple[str, int]]
) -> Verdict:
    """`source_rows` has, for some columns, the file and position of the first bad row in the source."""
    findings: dict[tuple[str, str], Finding] = {}
    for dataset in splits.values():
        fields = dataset.fields([ROW_ID, *(column.name for column in encoding.columns)])
        for piece in plan_shards(dataset.layout.files, 1)[0]:
            batch, file = dataset.read(piece, fields), dataset.layout.files[piece.file]
            for column in encoding.columns:
                for fault, bad in _faults(column, batch[column.name]):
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


def _faults(column: Column, values: Array) -> Iterator[tuple[str, Array]]:
    if column.kind in ("category", "class"):
        yield "a missing value", values == NOT_FILLED
        yield "an id out of range", (values < NOT_FILLED) | (values >= len(column.values) + (column.kind == "category"))
    elif values.dtype.kind == "f" and not np.isfinite(values).all():
        yield "a missing value" if column.kind == "number" else "NaN", np.isnan(values)
        yield "infinity", np.isinf(values)


def _worded(finding: Finding, source_row: tuple[str, int] | None) -> str:
    fault = "a missing value (null or NaN)" if finding.fault == "a missing value" else finding.fault
    source = (
        f" The column's first bad row in the source is row {source_row[1]} of {source_row[0]}." if source_row else ""
    )
    return (
        f"Column '{finding.column}' has {fault} in {finding.rows:,} row{'s' * (finding.rows > 1)}, first in row "
        f"{finding.position} of {finding.file} (rows count from 0).{source} {_ADVICE[finding.fault]}."
    )
