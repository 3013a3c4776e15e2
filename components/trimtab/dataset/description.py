"""What `trimtab inspect` says about a dataset."""

from typing import Any

from trimtab.dataset.format.layout import SPLITS
from trimtab.dataset.metadata import METADATA_FILE
from trimtab.dataset.reader import open_dataset
from trimtab.store.location import Location


def describe_location(uri: str, verify: bool = False) -> dict[str, Any]:
    """A run's `dataset.uri` gives `splits`, with a description of each. `verify` also reads and checks every file."""
    location = Location.of(uri)
    if location.info().is_file or not all((location / name / METADATA_FILE).exists() for name in SPLITS):
        return _describe(location, verify)
    splits = {name: _describe(location / name, verify) for name in SPLITS}
    return {"uri": location.uri, "rows": sum(split["rows"] for split in splits.values()), "splits": splits}


def _describe(location: Location, verify: bool) -> dict[str, Any]:
    data = open_dataset(location)
    layout = data.layout
    if verify:
        data.verify()
    return {
        "uri": location.uri,
        "format": layout.format,
        **({} if layout.version is None else {"version": layout.version}),
        "rows": layout.num_rows,
        "files": len(layout.files),
        "row_groups": sum(len(file.row_groups) for file in layout.files),
        "bytes": sum(file.size_bytes for file in layout.files),
        "has_checksums": all(file.checksums for file in layout.files),
        "columns": [
            {"name": f.name, "dtype": f.dtype, "shape": list(f.shape), "codec": f.codec, "has_nulls": f.has_nulls}
            for f in layout.fields
        ],
    }
