"""Finds values that would poison training: NaN, infinity, missing values, bad ids and weights, broken images."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from trimtab.dataset.format.layout import ROW_ID
from trimtab.dataset.reader import Dataset
from trimtab.runs.results import Verdict
from trimtab.serving import Encoding, images

_MOST_LISTED = 5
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


_CAUSES = {
    "NaN": "nan",
    "infinity": "infinity",
    "a missing value": "missing_value",
    "a null inside a list": "null_in_list",
    "a missing weight": "missing_weight",
    "a negative weight": "negative_weight",
    "a broken image": "broken_image",
    "an id out of range": "id_out_of_range",
    "a broken array": "broken_array",
    "a value beyond float32": "beyond_float32",
}


@dataclass
class Finding:
    """The first row with one kind of fault in one column."""

    column: str
    fault: str
    file: str
    position: int
    """In that file, from 0."""
    row_id: int | None
    """None in a dataset that has no row ids."""
    rows: int = 0
    """With this fault, in all splits."""
    role: str | None = None
    """`feature`, `label` or `weight`, where that is known."""

    @property
    def cause(self) -> str:
        return _CAUSES[self.fault]

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "cause": self.cause}

    def sentence(self, fault: str) -> str:
        return (
            f"Column '{self.column}' has {fault} in {self.rows:,} row{'s' * (self.rows > 1)}, first in row "
            f"{self.position} of {self.file} (rows count from 0)."
        )


def scan_splits(
    splits: Mapping[str, Dataset], encoding: Encoding, source_rows: Mapping[str, tuple[str, int | None]]
) -> Verdict:
    """`source_rows` has, for some columns, the file and position of the first bad row in the source."""
    findings: dict[tuple[str, str], Finding] = {}
    views = {view.label.name: view for view in encoding.views}
    roles = dict.fromkeys(views, "label") | ({encoding.weight.name: "weight"} if encoding.weight else {})
    for dataset in splits.values():
        fields = dataset.fields([ROW_ID, *encoding.stored_names])
        pieces = dataset.row_groups()
        for piece, batch in zip(pieces, dataset.read_each(pieces, fields), strict=True):
            file = dataset.layout.files[piece.file]
            for column in encoding.columns:
                for fault, bad in column.faults(batch):
                    rows = np.flatnonzero(bad.reshape(piece.rows, -1).any(axis=1)) if bad.any() else np.arange(0)
                    if len(rows) and (view := views.get(column.name)):
                        rows = np.intersect1d(rows, view.known_rows(batch[column.name]))
                    if len(rows):
                        position = sum(file.row_groups[: piece.row_group]) + int(rows[0])
                        where = str(dataset.root / file.path), position, int(batch[ROW_ID][rows[0]])
                        first = Finding(column.name, fault, *where, role=roles.get(column.name, "feature"))
                        findings.setdefault((column.name, fault), first).rows += len(rows)
    if not findings:
        rows_read = sum(dataset.num_rows for dataset in splits.values())
        message = f"No NaN, infinity or missing value in {rows_read:,} rows of {len(encoding.columns)} columns."
        message += " A label that a row lacks is masked, and is no fault." * bool(encoding.heads)
        return Verdict(name="scan-data", passed=True, message=message, details={"cause": None, "findings": []})
    found = list(findings.values())
    lines = [_worded(finding, source_rows.get(finding.column)) for finding in found[:_MOST_LISTED]]
    if len(found) > _MOST_LISTED:
        lines.append(f"{len(found) - _MOST_LISTED} more findings are in summary.json, or in the output of --json.")
    details = {"cause": found[0].cause, "findings": [finding.to_json() for finding in found]}
    return Verdict(name="scan-data", passed=False, message="\n".join(lines), details=details)


def _worded(finding: Finding, source_row: tuple[str, int | None] | None) -> str:
    fault, source = _WORDS.get(finding.fault, finding.fault), ""
    if source_row:
        file, row = source_row
        source = f" The column's first bad row in the source is {'' if row is None else f'row {row} of '}{file}."
    label = " It is the label." * (finding.role == "label")
    return f"{finding.sentence(fault)}{label}{source} {_ADVICE[finding.fault]}."
