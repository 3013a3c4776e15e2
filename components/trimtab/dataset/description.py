"""What `trimtab inspect` says about a dataset."""

from typing import Any

from trimtab.dataset.layout import SPLITS
from trimtab.dataset.metadata import METADATA_FILE
from trimtab.dataset.reader import open_dataset
from trimtab.store.location import Location


def describe_location(uri: str) -> dict[str, Any]:
    """A run's `dataset.uri` gives `splits`, with a description of each."""
    location = Location.of(uri)
    if location.info().is_file or not all((location / name / METADATA_FILE).exists() for name in SPLITS):
        return _describe(location)
    splits = {name: _describe(location / name) for name in SPLITS}
    return {"uri": location.uri, "rows": sum(split["rows"] for split in splits.values()), "splits": splits}


def _describe(location: Location) -> dict[str, Any]:
    layout = open_dataset(location).layout
    return {
        "uri": location.uri,
        "format": layout.format,
        "rows": layout.num_rows,
        "files": len(layout.files),
        "row_groups": sum(len(file.row_groups) for file in layout.files),
        "bytes": sum(file.size_bytes for file in layout.files),
        "columns": [
            {"name": f.name, "dtype": f.dtype, "shape": list(f.shape), "codec": f.codec, "has_nulls": f.has_nulls}
            for f in layout.fields
        ],
    }
