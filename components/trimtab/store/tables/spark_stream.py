"""Reads the log that Spark's streaming file sink keeps. A batch that failed leaves files that are not in it."""

import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from trimtab.store.json_values import digest
from trimtab.store.location import Location
from trimtab.store.tables.snapshot import Snapshot, TableFile, TableRefused


def load(root: Location, options: Mapping[str, Any]) -> Snapshot | None:
    """Returns None where Spark's own reader, which follows the log too, is needed: for options, or other formats."""
    log = root / "_spark_metadata"
    batches = sorted((int(name.split(".")[0]), name) for name in log.children() if re.match(r"\d+(\.compact)?$", name))
    start = max((number for number, name in batches if name.endswith(".compact")), default=0)
    try:
        lines = [line for at, name in batches if at >= start for line in (log / name).read_bytes().splitlines()[1:]]
        # Names are unique, and unlike the whole paths they outlast a move of the folder.
        names = {unquote(json.loads(line)["path"].rpartition("/")[2]) for line in lines}
    except (ValueError, LookupError, TypeError):
        raise TableRefused(f"The stream's log in {log} cannot be read. Restore it, or copy the files out.") from None
    if options or not all(name.endswith(".parquet") for name in names):
        return None
    files = [TableFile(root / name, info.size) for name, info in root.files().items() if info.base_name in names]
    if not files or len(files) < len(names):
        raise TableRefused(f"{root} has {len(files)} files of the {len(names)} that its stream has committed.")
    return Snapshot("stream", root, digest(sorted(names)), str(batches[-1][0]), files)
