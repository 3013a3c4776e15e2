"""The files behind a source's path, found without Spark."""

import fnmatch
import hashlib
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime

import pyarrow as pa
import pyarrow.fs as pafs

from trimtab.errors import InputError, suggest
from trimtab.spec.pipeline import SourceSettings
from trimtab.spec.source import FILE_FORMATS, key_of
from trimtab.store.clouds import GCS, cloud_of
from trimtab.store.json_values import digest
from trimtab.store.location import Location
from trimtab.store.partitions import as_folders, is_hidden
from trimtab.store.pruning import in_window
from trimtab.store.tables.discovery import ICEBERG_FILE, load_snapshot, refuse_inner_tables
from trimtab.store.tables.snapshot import Snapshot, TableRefused

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm")
TABLE_FORMATS = ("delta", "iceberg", "hudi")
"""Where one of these is named and Spark has its jar, the jar reads the table."""

_GLOB = re.compile(r"[*?\[{]")
_FORMATS = {"csv": "csv", "tsv": "csv", "tab": "csv", "psv": "csv", "json": "json", "jsonl": "json", "ndjson": "json"}
_FORMATS |= {"parquet": "parquet", "parq": "parquet", "pq": "parquet", "orc": "orc"}
_COMPRESSIONS = (".gz", ".bz2", ".zst", ".zstd", ".deflate")
_HASHED_BYTES = 256 << 20
_SLOW_SECONDS = 30
_given_up: set[str] = set()
"""Paths whose listing failed slowly, as on GCS with no credentials. A run would wait for each several times."""

Files = dict[Location, pafs.FileInfo]


def source_path(pipeline: SourceSettings, table_name: str) -> str:
    """Absolute. Empty for a table in a catalog or database."""
    table = pipeline.source.tables()[table_name]
    return pipeline.resolve_source(table.path) if table.path and not table.is_jdbc else ""


def find_files(pipeline: SourceSettings, table_name: str, as_of: datetime | None = None) -> Files | None:
    """The files that will be read, or None where there is no path or only Spark may be able to list it.

    With `as_of`, partition folders outside the window are left out.
    """
    path = source_path(pipeline, table_name)
    if (cloud := cloud_of(path)) and not any(cloud.hadoop_prefix in key for key in pipeline.spark.conf):
        began = time.monotonic()
        try:
            return None if path in _given_up else list_files(pipeline, table_name, as_of)
        except TableRefused:
            raise
        except InputError:
            if time.monotonic() - began > _SLOW_SECONDS:
                _given_up.add(path)
            return None  # Spark's connector may have credentials of its own.
    if not path or ("://" in path and not path.startswith("file:")):
        return None
    return list_files(pipeline, table_name, as_of)


def access_advice(path: str) -> str:
    return f"Check {cloud.variables}." if (cloud := cloud_of(path)) else "Check that it is readable."


def find_snapshot(pipeline: SourceSettings, table_name: str, as_of: datetime | None = None) -> Snapshot | None:
    """The version of the table with a log that the path names, or None if the path is in no such table.

    With `as_of`, the files of partitions outside the window are left out.
    """
    table, path = pipeline.source.tables()[table_name], source_path(pipeline, table_name)
    if (table.format or "parquet").lower() not in ("parquet", *TABLE_FORMATS):
        return None
    with _listing(table_name, path):
        places = _matches(table_name, path)
        is_other = all(_format_of(place.name) not in (None, "parquet") for place in places)
        if is_other and places[0].is_file() and not places[0].name.endswith(ICEBERG_FILE):
            return None
        snapshot = load_snapshot(places, table.reader_options())
    if not (snapshot and snapshot.files and as_of):
        return snapshot
    files = {f"{as_folders(file.partition)}{index}.parquet": file for index, file in enumerate(snapshot.files)}
    return replace(snapshot, files=[files[name] for name in in_window(list(files), pipeline, table_name, as_of)])


def list_files(pipeline: SourceSettings, table_name: str, as_of: datetime | None = None) -> Files:
    """As `find_files`, through PyArrow whatever the scheme. A folder of images comes with its stray files."""
    place, path = f"{key_of(table_name)}.path", source_path(pipeline, table_name)
    location, kind = _location(path), (pipeline.source.tables()[table_name].format or "").lower()
    if (snapshot := _readable_snapshot(pipeline, table_name, as_of)) and snapshot.files:
        return {file.location: pafs.FileInfo(file.location.path, size=file.size_bytes) for file in snapshot.files}
    if snapshot:
        raise InputError(f"{place}: the table at {snapshot.root} has no rows. Point it at one with rows in it.")
    files: Files = {}
    hidden: Files = {}
    with _listing(table_name, path):
        for match in (matches := _matches(table_name, path)):
            below = {"": match.info()} if match.info().is_file else match.files()
            if kind in ("", "parquet"):
                refuse_inner_tables(match, below)
            for name, info in below.items():
                (hidden if is_hidden(name) else files)[match / name if name else match] = info
    if kind in ("images", *TABLE_FORMATS) or (not kind and _mostly_images(files or hidden)):
        # Cameras give names such as _DSC0001.JPG, and a table keeps its state in such files.
        files = dict(sorted((files | hidden).items(), key=lambda item: item[0].uri))
    elif as_of and matches == [location] and kind in ("", *FILE_FORMATS):
        names = {file.uri.removeprefix(location.uri): file for file, info in files.items() if info.size}
        kept = in_window(list(names), pipeline, table_name, as_of)
        files = files if len(kept) == len(names) else {names[name]: files[names[name]] for name in kept}
    if not any(info.size for info in files.values()):
        raise InputError(f"{place}: {location} is empty. Point it at files with rows in them.")
    return files


def root_folder(path: str) -> Location:
    """The folder itself, a file's folder, or the one in which a glob starts."""
    location = _location(path)
    if location.exists():
        return location.parent if location.info().is_file else location
    while _GLOB.search(location.uri) and not location.exists():
        location = location.parent
    return location


def detect_format(pipeline: SourceSettings, table_name: str, files: Files | None) -> str:
    """The source's format: `table` for Spark's catalog, and `images` where most of a folder's files are images."""
    table = pipeline.source.tables()[table_name]
    if table.format or not table.path:
        return (table.format or "table").lower()
    if files and _mostly_images(files):
        return "images"
    formats = {_format_of(file.name): file for file, info in reversed((files or {}).items()) if info.size}
    found = set(formats) or {_format_of(table.path)}
    if None in formats and found <= {None, "parquet"}:  # Hive and Athena give their files no suffix.
        with formats[None].open_read() as file:
            found = {"parquet"} if file.read(4) == b"PAR1" else found
    if len(found) > 1 or None in found:
        why = "its files are of several kinds" if len(found) > 1 else "its name does not tell"
        if not files and "://" in table.path:
            why += ", and Trimtab could not list it"
        raise InputError(
            f"{key_of(table_name)}.path: cannot tell the format of {table.path}: {why}. Set "
            f"{key_of(table_name)}.format to csv, json, parquet, delta, iceberg or images, or choose files with a glob "
            "such as *.csv."
        )
    if files and found == {"parquet"} and _is_petastorm(source_path(pipeline, table_name)):
        return "petastorm"
    return str(found.pop())


def source_fingerprint(pipeline: SourceSettings, as_of: datetime | None = None) -> str:
    """A table with a log by its version, small sources by content, and large ones by size and time.

    One that cannot be listed is read once a run id.
    """
    entries: list[object] = []
    for table_name in pipeline.source.tables():
        files = find_files(pipeline, table_name, as_of) or {}
        # A stream's files never change, and those outside the window must not count.
        if files and (snapshot := _readable_snapshot(pipeline, table_name)) and snapshot.format != "stream":
            entries.append([table_name, snapshot.table_id, snapshot.version])
            continue
        by_content = sum(info.size for info in files.values()) <= _HASHED_BYTES
        for file, info in files.items():
            version = _sha256(file) if by_content and file.is_local else info.mtime_ns
            entries.append([table_name, file.uri.removeprefix(pipeline.resolve_source(".")), info.size, version])
    return digest(entries)


def _readable_snapshot(pipeline: SourceSettings, table_name: str, as_of: datetime | None = None) -> Snapshot | None:
    """Refuses no table whose format is named, since Spark may have a jar that reads it."""
    try:
        return find_snapshot(pipeline, table_name, as_of)
    except TableRefused:
        if (pipeline.source.tables()[table_name].format or "").lower() not in TABLE_FORMATS:
            raise
        return None


@contextmanager
def _listing(table_name: str, path: str) -> Iterator[None]:
    place = f"{key_of(table_name)}.path"
    try:
        yield
    except TableRefused as refusal:
        raise TableRefused(f"{place}: {refusal}") from None
    except OSError as error:
        raise InputError(f"{place}: cannot list {_location(path)}: {error}. {access_advice(path)}") from None


def _matches(table_name: str, path: str) -> list[Location]:
    location = _location(path)
    if matches := [location] if location.exists() else list(_glob(location)):
        return matches
    # On GCS, a folder's names cost a listing of all that lies below it.
    can_list = cloud_of(path) is not GCS and location.parent.info().type == pafs.FileType.Directory
    near = location.parent.children() if can_list else []
    hint = "A relative path starts at the pipeline file's folder." if location.is_local else "Check the path."
    advice = suggest(location.name, near) if near else hint
    raise InputError(f"{key_of(table_name)}.path: {location} does not exist. {advice}")


def _sha256(file: Location) -> str:
    with open(file.path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _location(path: str) -> Location:
    """`Location.of` would take a glob's `?` in a URI for the start of a query."""
    if "://" not in path or path.startswith("file:") or "?" not in path:
        return Location.of(path)
    start = path.rindex("/", 0, path.index("?"))
    return Location.of(path[:start]) / path[start + 1 :]


def _mostly_images(files: Files) -> bool:
    names = [file.name.lower() for file in files if not file.name.startswith(".")]
    return 2 * sum(name.endswith(IMAGE_SUFFIXES) for name in names) > len(names)


def _is_petastorm(path: str) -> bool:
    import pyarrow.parquet as pq  # A run with nothing to do gets by without it.

    try:
        with (_location(path) / "_common_metadata").open_read() as file:
            return b"dataset-toolkit.unischema.v1" in (pq.read_schema(file).metadata or {})
    except (OSError, pa.ArrowException):
        return False


def _format_of(name: str) -> str | None:
    name = name.lower()
    if name.endswith(_COMPRESSIONS):
        name = name.rpartition(".")[0]
    return _FORMATS.get(name.rpartition(".")[2])


def _glob(pattern: Location) -> Iterator[Location]:
    """Hadoop's globs: `*`, `?`, `[ab]` and `{a,b}`, within one path segment."""
    if not _GLOB.search(pattern.uri) or pattern.exists():
        if pattern.exists():
            yield pattern
        return
    for folder in _glob(pattern.parent):
        if not folder.info().is_file:
            for name in folder.children():
                if name[0] not in "._" and any(fnmatch.fnmatchcase(name, one) for one in _choices(pattern.name)):
                    yield folder / name


def _choices(pattern: str) -> list[str]:
    braces = re.search(r"\{([^{}]*)\}", pattern)
    if not braces:
        return [pattern]
    before, after = pattern[: braces.start()], pattern[braces.end() :]
    return [choice for part in braces[1].split(",") for choice in _choices(before + part + after)]
