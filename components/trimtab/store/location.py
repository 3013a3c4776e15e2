"""A file or folder on a disk or in an object store."""

import json
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.fs as pafs

from trimtab.errors import InputError


@dataclass(frozen=True)
class Location:
    """Offers only what an object store can do: no rename and no append. Pickles as its URI."""

    uri: str
    """An absolute path, or a URI with a scheme."""

    @classmethod
    def of(cls, place: "str | os.PathLike[str] | Location") -> Self:
        text = place.uri if isinstance(place, Location) else os.fspath(place)
        if text.startswith("file:"):
            text = unquote(re.sub(r"^file:(//[^/]*)?", "", text))
        if "://" not in text:
            return cls(os.path.abspath(os.path.expanduser(text)))
        if "?" in text or "@" in text.split("/")[2]:
            raise InputError(
                "A URI cannot hold credentials or options. Put them in the environment: AWS_ACCESS_KEY_ID, "
                "AWS_SECRET_ACCESS_KEY, AWS_REGION and AWS_ENDPOINT_URL."
            )
        return cls(text.rstrip("/"))

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.uri.rstrip('/')}/{name}")

    def __str__(self) -> str:
        return self.uri

    @property
    def is_local(self) -> bool:
        return "://" not in self.uri

    @property
    def name(self) -> str:
        return self.uri.rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        return Location(self.uri.rpartition("/")[0] or "/")

    @property
    def filesystem(self) -> pafs.FileSystem:
        return _filesystem("" if self.is_local else "/".join(self.uri.split("/")[:3]), os.getpid())

    @property
    def path(self) -> str:
        """The path as `filesystem` spells it."""
        scheme, _, rest = self.uri.partition("://")
        if self.is_local:
            return self.uri
        return "/" + rest.partition("/")[2] if scheme in ("hdfs", "viewfs") else rest

    def info(self) -> pafs.FileInfo:
        return self.filesystem.get_file_info(self.path)

    def exists(self) -> bool:
        return bool(self.info().type != pafs.FileType.NotFound)

    def is_file(self) -> bool:
        """Cheaper than `exists` on S3, where that goes on to look for a folder."""
        if not self.uri.startswith(("s3://", "s3a://")) or "/" not in self.path:
            return bool(self.info().is_file)
        try:
            self.open_read().close()
        except FileNotFoundError:
            return False
        return True

    def children(self) -> list[str]:
        """Names directly inside this folder, sorted. A folder that does not exist is empty."""
        return sorted(info.base_name for info in self._listing(recursive=False))

    def files(self) -> dict[str, pafs.FileInfo]:
        """Every file below this folder, by its relative path, sorted."""
        found = sorted(self._listing(recursive=True), key=lambda info: info.path)
        start = len(self.path.rstrip("/")) + 1
        return {info.path[start:]: info for info in found if info.is_file}

    def _listing(self, recursive: bool) -> list[pafs.FileInfo]:
        selector = pafs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
        # Arrow raises if another step makes the folder between its failed listing and its check that none exists.
        with suppress(FileNotFoundError):
            return list(self.filesystem.get_file_info(selector))
        return list(self.filesystem.get_file_info(selector))

    def open_read(self) -> pa.NativeFile:
        return self.filesystem.open_input_file(self.path)

    def open_write(self) -> pa.NativeFile:
        if self.is_local:
            os.makedirs(self.parent.path, exist_ok=True)
        return self.filesystem.open_output_stream(self.path, compression=None)

    def read_bytes(self) -> bytes:
        with self.open_read() as file:
            return bytes(file.read())

    def write_bytes(self, data: bytes) -> None:
        with self.open_write() as file:
            file.write(data)

    def read_json(self) -> Any:
        """The file's value, or None if it is absent or only partly written."""
        try:
            return json.loads(self.read_bytes())
        except (FileNotFoundError, json.JSONDecodeError):
            return None

    def write_json(self, value: Any) -> None:
        self.write_bytes(json.dumps(value, indent=1, allow_nan=False).encode() + b"\n")

    def delete_file(self) -> None:
        self.filesystem.delete_file(self.path)

    def delete_folder(self) -> None:
        """Deletes it and all that it holds, if it exists. S3 takes as few requests for many files as for one."""
        with suppress(FileNotFoundError):
            self.filesystem.delete_dir(self.path)

    def delete_empty_folders(self) -> None:
        """This folder and those below it, where they hold no file. Links are not followed."""
        if self.is_local:
            for folder, _, _ in os.walk(self.path, topdown=False):
                with suppress(OSError):
                    os.rmdir(folder)
        elif self.exists() and not self.files():
            self.filesystem.delete_dir(self.path)

    def copy_to(self, target: "Location") -> None:
        """Copies the files below this folder."""
        for name in self.files():
            (self / name).copy_file(target / name)

    def copy_file(self, target: "Location") -> None:
        with self.open_read() as source, target.open_write() as copy:
            while chunk := source.read(16 << 20):
                copy.write(chunk)

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        """This folder as a local one, for libraries that need that. A remote folder is copied for the while."""
        if self.is_local:
            yield Path(self.path)
            return
        with tempfile.TemporaryDirectory(prefix="trimtab-") as scratch:
            self.copy_to(Location(scratch))
            yield Path(scratch)


def s3_settings() -> tuple[str | None, str | None]:
    """Returns the endpoint and the region that the environment names."""
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    return endpoint, os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")


@lru_cache
def _filesystem(root: str, process: int) -> pafs.FileSystem:
    """A forked process gets its own, or it would read answers from its parent's open connections."""
    if not root:
        return pafs.LocalFileSystem()
    endpoint, region = s3_settings()
    scheme, _, bucket = root.partition("://")
    if scheme in ("s3", "s3a") and (endpoint or region):
        # From a bare URI, Arrow would ask AWS for the bucket's region, even where the server is another.
        return _s3(endpoint, region or "us-east-1")
    try:
        if scheme in ("s3", "s3a"):
            return _s3(None, pafs.resolve_s3_region(bucket))
        return pafs.FileSystem.from_uri(root)[0]
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Cannot open {root}: {error}. Use a path, or a URI that PyArrow can open.") from None


def _s3(endpoint: str | None, region: str) -> pafs.FileSystem:
    try:
        # A small file is then written in one request, and not in three.
        return pafs.S3FileSystem(endpoint_override=endpoint, region=region, allow_delayed_open=True)
    except TypeError:  # An older PyArrow, such as Petastorm's.
        return pafs.S3FileSystem(endpoint_override=endpoint, region=region)
