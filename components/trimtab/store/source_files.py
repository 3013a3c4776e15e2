"""The files behind a source's path, found without Spark."""

import fnmatch
import hashlib
import re
from collections.abc import Iterator

import pyarrow.fs as pafs

from trimtab.errors import InputError, suggest
from trimtab.spec.pipeline import Pipeline
from trimtab.store.location import Location
from trimtab.store.manifest import digest

_GLOB = re.compile(r"[*?\[{]")
_FORMATS = {"csv": "csv", "tsv": "csv", "json": "json", "jsonl": "json", "ndjson": "json"}
_FORMATS |= {"parquet": "parquet", "parq": "parquet", "pq": "parquet", "orc": "orc"}
_COMPRESSIONS = (".gz", ".bz2", ".zst", ".zstd", ".deflate")
_HASHED_BYTES = 256 << 20

Files = dict[Location, pafs.FileInfo]


def key_of(table_name: str) -> str:
    """Where a table stands in the pipeline file."""
    return "source" if table_name == "source" else f"source.views.{table_name}"


def find_files(pipeline: Pipeline, table_name: str) -> Files | None:
    """The files that Spark will read, or None for a URI that only Spark can list."""
    path = pipeline.resolve_source(pipeline.source.tables()[table_name].path)
    if "://" in path and not path.startswith("file:"):
        return None
    location = Location.of(path)
    matches = [location] if location.exists() else list(_glob(location))
    if not matches:
        near = location.parent.children() if location.parent.info().type == pafs.FileType.Directory else []
        hint = suggest(location.name, near) if near else "A relative path starts at the pipeline file's folder."
        raise InputError(f"{key_of(table_name)}.path: {location} does not exist. {hint}")
    files: Files = {}
    for match in matches:
        below = {"": match.info()} if match.info().is_file else match.files()
        for name, info in below.items():
            if not any(part.startswith((".", "_")) and "=" not in part for part in name.split("/")):
                files[match / name if name else match] = info
    if not any(info.size for info in files.values()):
        raise InputError(f"{key_of(table_name)}.path: {location} is empty. Point it at files with rows in them.")
    return files


def detect_format(pipeline: Pipeline, table_name: str, files: Files | None) -> str:
    table = pipeline.source.tables()[table_name]
    if table.format:
        return table.format.lower()
    found = {_format_of(name) for name in ([file.name for file in files] if files else [table.path])}
    if found == {None} and files:
        with next(iter(files)).open_read() as file:
            found = {"parquet" if file.read(4) == b"PAR1" else None}
    if len(found) > 1 or None in found:
        why = "its files are of several kinds" if len(found) > 1 else "its name does not tell"
        raise InputError(
            f"{key_of(table_name)}.path: cannot tell the format of {table.path}: {why}. "
            f"Set {key_of(table_name)}.format to csv, json or parquet, or choose files with a glob such as *.csv."
        )
    return str(found.pop())


def source_fingerprint(pipeline: Pipeline) -> str:
    """Small sources by content, large ones by size and time. One that cannot be listed is read once a run id."""
    entries: list[object] = []
    for table_name in pipeline.source.tables():
        files = find_files(pipeline, table_name) or {}
        by_content = sum(info.size for info in files.values()) <= _HASHED_BYTES
        for file, info in files.items():
            version = hashlib.sha256(file.read_bytes()).hexdigest() if by_content and file.is_local else info.mtime_ns
            entries.append([table_name, file.uri.removeprefix(pipeline.resolve_source(".")), info.size, version])
    return digest(entries)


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
