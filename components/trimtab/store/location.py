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
from trimtab.store.clouds import AZURE, AZURE_ROOT, GCS, PASSING_ERROR, S3, cloud_of


@contextmanager
def _with_os_errors() -> Iterator[None]:
    """Arrow has no class for some of a store's errors, such as Azure's for a failed sign-in."""
    try:
        yield
    except pa.ArrowException as error:
        if type(error) is pa.ArrowException:
            raise OSError(str(error)) from None
        raise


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
        root = "/".join(text.split("/")[:3])
        if "?" in text or ("@" in root and not AZURE_ROOT.fullmatch(root)):
            cloud = cloud_of(text) or S3
            form = "Write abfss://CONTAINER@ACCOUNT.dfs.core.windows.net/PATH. " * (cloud is AZURE)
            raise InputError(
                f"A URI cannot hold credentials or options. {form}Put them in the environment: {cloud.variables}."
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
        return _filesystem("" if self.is_local else self.root, os.getpid())

    @property
    def root(self) -> str:
        """`SCHEME://BUCKET`."""
        return "/".join(self.uri.split("/")[:3])

    @property
    def path(self) -> str:
        """The path as `filesystem` spells it."""
        scheme, _, rest = self.uri.partition("://")
        if self.is_local:
            return self.uri
        if scheme in AZURE.schemes:
            return re.sub(r"^([^/@]*)@[^/]*", r"\1", rest)
        return "/" + rest.partition("/")[2] if scheme in ("hdfs", "viewfs") else rest

    @property
    def beat_seconds(self) -> float:
        """How often a sign of life is written here. Object stores bill each write, and limit those to one name."""
        return 1.0 if self.is_local else 10.0

    @_with_os_errors()
    def info(self) -> pafs.FileInfo:
        cloud, folder = cloud_of(self.uri), pafs.FileInfo(self.path, pafs.FileType.Directory)
        try:
            found = self.filesystem.get_file_info(self.path)
        except PermissionError:
            if cloud is GCS and self.uri == self.root:  # The roles for objects do not cover asking for their bucket.
                return folder
            raise
        is_absent = found.type == pafs.FileType.NotFound
        if is_absent and self.is_local:
            self._forget_absence()
            return self.filesystem.get_file_info(self.path)
        # Arrow misses the folder `a` beside `a-b`, and Hadoop marks a folder with an empty blob.
        if cloud is AZURE and (is_absent or found.size == 0):
            with suppress(NotADirectoryError):
                return folder if self._listing(recursive=False) else found
        return found

    def _forget_absence(self) -> None:
        """An NFS client goes on saying for up to a minute that a name is absent, unless its folder is opened."""
        for folder in Path(self.uri).parents:
            with suppress(OSError):
                return os.close(os.open(folder, os.O_RDONLY | os.O_DIRECTORY))

    def exists(self) -> bool:
        return bool(self.info().type != pafs.FileType.NotFound)

    def is_file(self) -> bool:
        """Cheaper than `exists` on S3, where that goes on to look for a folder."""
        if cloud_of(self.uri) is not S3 or "/" not in self.path:
            return bool(self.info().is_file)
        try:
            self.open_read().close()
        except FileNotFoundError:
            return False
        return True

    def children(self) -> list[str]:
        """Names directly inside this folder, sorted. A folder that does not exist is empty."""
        if cloud_of(self.uri) is GCS:  # Arrow lists only those folders there that an object of their own marks.
            return sorted({name.partition("/")[0] for name in self.files()})
        return sorted(info.base_name for info in self._listing(recursive=False))

    def files(self) -> dict[str, pafs.FileInfo]:
        """Every file below this folder, by its relative path, sorted."""
        found = sorted(self._listing(recursive=True), key=lambda info: info.path)
        start = len(self.path.rstrip("/")) + 1
        return {info.path[start:]: info for info in found if info.is_file}

    @_with_os_errors()
    def _listing(self, recursive: bool) -> list[pafs.FileInfo]:
        selector = pafs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
        if self.is_local and not self.exists():
            return []
        # Arrow raises if another step makes the folder between its failed listing and its check that none exists.
        with suppress(FileNotFoundError):
            return list(self.filesystem.get_file_info(selector))
        return list(self.filesystem.get_file_info(selector))

    @_with_os_errors()
    def open_read(self) -> pa.NativeFile:
        if self.is_local:
            with suppress(FileNotFoundError):
                return self.filesystem.open_input_file(self.path)
            self._forget_absence()
        return self.filesystem.open_input_file(self.path)

    @_with_os_errors()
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

    def move_to(self, target: "Location") -> None:
        """Within one store. An object store may copy the file, so this is no atomic step."""
        # Without a hierarchical namespace, Arrow's Azure client cannot move a file.
        if cloud_of(self.uri) is AZURE:
            self.filesystem.copy_file(self.path, target.path)
            self.delete_file()
        else:
            self.filesystem.move(self.path, target.path)

    def delete_file(self) -> None:
        self.filesystem.delete_file(self.path)

    def delete_folder(self) -> None:
        """Deletes it and all that it holds, if it exists. S3 takes as few requests for many files as for one."""
        with suppress(FileNotFoundError):
            if cloud_of(self.uri) is not GCS or self.exists():  # There, Arrow's error does not tell what is wrong.
                self.filesystem.delete_dir(self.path)

    def delete_empty_folders(self) -> None:
        """This folder and those below it, where they hold no file. Links are not followed."""
        if self.is_local:
            for folder, _, _ in os.walk(self.path, topdown=False):
                with suppress(OSError):
                    os.rmdir(folder)
        elif self.exists() and not self.files():
            self.delete_folder()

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


@lru_cache
def _filesystem(root: str, process: int) -> pafs.FileSystem:
    """A forked process gets its own, or it would read answers from its parent's open connections."""
    if not root:
        return pafs.LocalFileSystem()
    try:
        return cloud.filesystem(root) if (cloud := cloud_of(root)) else pafs.FileSystem.from_uri(root)[0]
    except (pa.ArrowException, OSError, AttributeError, ImportError, TypeError) as error:
        if PASSING_ERROR.search(str(error)):
            raise
        raise InputError(f"Cannot open {root}: {error}. Use a path, or a URI that this PyArrow can open.") from None
