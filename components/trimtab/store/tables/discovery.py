"""Finds the table that a path is, or lies in. Read as plain Parquet, its folder would give deleted rows too."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from trimtab.store.clouds import REFUSED_ACCESS
from trimtab.store.location import Location
from trimtab.store.tables.snapshot import Snapshot, TableRefused, refusal

MARKERS = {"delta": "_delta_log", "hudi": ".hoodie", "iceberg": "metadata", "stream": "_spark_metadata"}
"""The folder of each format's log. A table that also publishes Iceberg's metadata is read by its own log."""

ICEBERG_FILE = ".metadata.json"

_INNER_LOG = re.compile(r"(.*?)/(_delta_log/|\.hoodie/|metadata/[^/]*\.metadata\.json$)")
_LOOKS_AT_ONCE = 16


def load_snapshot(places: Sequence[Location], options: Mapping[str, Any] | None = None) -> Snapshot | None:
    """Returns the table's files that are at or below `places`, or None if those are in no table.

    `options` are those of Spark's reader, with their names in lower case, and may choose a version.
    """
    options = options or {}
    if len(places) == 1 and places[0].name.endswith(ICEBERG_FILE):
        from trimtab.store.tables import iceberg

        return iceberg.load(places[0].parent.parent, options, places[0])
    if not (found := _find_table(places)) or not (snapshot := _load(*found, options)):
        return None
    chosen = set(places)
    files = sorted(snapshot.files, key=lambda file: file.location.uri)
    if snapshot.root not in chosen:
        files = [file for file in files if not chosen.isdisjoint(_upwards(file.location))]
        if not files:
            raise TableRefused(
                f"{places[0]} lies in the table at {snapshot.root}, and has none of that table's current rows. "
                "Give the table's folder; or, if these files are no part of it, move them out."
            )
    return replace(snapshot, files=files)


def refuse_inner_tables(folder: Location, names: Iterable[str]) -> None:
    """`names` are the relative paths of all files below a folder that is about to be read as plain Parquet."""
    for name in names:
        if found := _INNER_LOG.match(name):
            raise TableRefused(f"{folder} holds a table with a log of its own. Give its folder, {folder / found[1]}.")


def _load(kind: str, root: Location, options: Mapping[str, Any]) -> Snapshot | None:
    """The libraries take a second to import."""
    match kind:
        case "delta":
            from trimtab.store.tables import delta

            return delta.load(root, options)
        case "iceberg":
            from trimtab.store.tables import iceberg

            return iceberg.load(root, options)
        case "stream":
            from trimtab.store.tables import spark_stream

            return spark_stream.load(root, options)
    raise refusal(root, kind, "its files hold replaced and deleted rows, and only Hudi's own reader tells which")


def _find_table(places: Sequence[Location]) -> tuple[str, Location] | None:
    """Returns the format and the folder of the innermost table around the places."""
    # On a store each look costs requests, so the many files and partition folders that a glob may match are left out.
    around = dict.fromkeys(folder for place in places for folder in _upwards(place))
    folders = [f for f in around if [f] == list(places) or not ("=" in f.name or f.name.endswith(".parquet"))]
    looks = [(kind, folder) for folder in folders for kind in MARKERS]
    with ThreadPoolExecutor(1 if places[0].is_local else _LOOKS_AT_ONCE) as pool:
        found = [look for look, is_there in zip(looks, pool.map(_has_log, looks), strict=True) if is_there]
    if not found:
        return None
    kind, root = max(found, key=lambda look: len(look[1].uri))
    if outside := [place for place in places if root not in _upwards(place)]:
        raise TableRefused(
            f"The path takes in both the table at {root} and {outside[0]}. Give one table, and the others as views."
        )
    return kind, root


def _has_log(look: tuple[str, Location]) -> bool:
    kind, log = look[0], look[1] / MARKERS[look[0]]
    try:
        if not log.exists() or log.info().is_file:
            return False
        return kind != "iceberg" or any(ICEBERG_FILE in name for name in log.children())
    except OSError as error:
        # A user may have rights to one folder of a store, and none above it.
        if isinstance(error, PermissionError | NotADirectoryError) or REFUSED_ACCESS.search(str(error)):
            return False
        raise


def _upwards(place: Location) -> Iterator[Location]:
    """Yields the place and each folder above it, up to the file system's root or the bucket."""
    yield place
    while place.uri.partition("://")[2].count("/") if not place.is_local else place.uri != "/":
        place = place.parent
        yield place
