"""Scans a dataset, and reads the rows that a model is scanned on."""

from collections.abc import Sequence

import pandas as pd

from trimtab.dataset.format.layout import SPLITS, Batch
from trimtab.dataset.metadata import METADATA_FILE
from trimtab.dataset.reader import open_dataset
from trimtab.errors import InputError, suggest
from trimtab.runs.manifest import Verdict
from trimtab.runs.run_folder import MANIFEST_FILE
from trimtab.runs.summary import ENCODING_FILE, RAW_FOLDER
from trimtab.scans.any_dataset import scan_datasets
from trimtab.scans.data import scan_splits
from trimtab.serving.encoder import Encoding
from trimtab.spec.graph import DATASETS_FOLDER
from trimtab.store.location import Location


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
