"""Puts all but a model's folder and the installed software out of this process's reach, for good and unprivileged.

An audit hook refuses what Python code opens, and names it. On Linux, Landlock also refuses what compiled code opens.
This shows what an honest model needs. It is no defence against a hostile one.
"""

import ctypes
import errno
import glob
import os
import site
import struct
import sys
import sysconfig
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

_SYSTEM = ("/usr", "/lib", "/lib64", "/bin", "/nix/store", "/opt/homebrew", "/System", "/Library", "/proc", "/sys")
_SYSTEM_DATA = ("/dev", "/etc/ssl", "/etc/pki", "/var/db/timezone")
_KEPT_VARIABLES = ("PATH", "LANG", "LC_", "LD_", "DYLD_", "PYTHON", "TF_", "XLA_", "CUDA_", "NVIDIA_", "OMP_", "KMP_")
_OWN_VARIABLES = {"KERAS_BACKEND": "tensorflow", "MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_DISABLE_AGENT_HINT": "1"}
_CACHES = ("KERAS_HOME", "HF_HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME")

# From linux/landlock.h. The system calls have these numbers on every architecture that TensorFlow runs on.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION, _PATH_BENEATH, _NO_NEW_PRIVILEGES = 1, 1, 38
_READ_FILE, _CONNECT_TCP, _FIRST_VERSION_WITH_TCP = 1 << 2, 1 << 1, 4


class Confinement:
    def __init__(self, model: Path, project: Path, scratch: Path) -> None:
        """`scratch` is an empty folder. It becomes the working folder, the home, every cache and the temporary one."""
        self.refused: list[str] = []
        """The paths and hosts that Python code asked for in vain, in order."""
        caches = [os.environ[name] for name in ("HOME", *_CACHES) if os.environ.get(name)]
        hidden = [Path(place).resolve() for place in (str(project), tempfile.gettempdir(), *caches)]
        self._reachable = [model.resolve(), scratch.resolve(), *_software(project.resolve(), hidden)]
        self._scratch = scratch

    def begin(self) -> None:
        """Call it before TensorFlow starts its threads, since Landlock binds only those that start later."""
        kept = {name: value for name, value in os.environ.items() if name.startswith(_KEPT_VARIABLES)}
        os.environ.clear()
        os.environ.update(kept, **_OWN_VARIABLES, **dict.fromkeys(("HOME", "TMPDIR", *_CACHES), str(self._scratch)))
        os.chdir(self._scratch)
        tempfile.tempdir, sys.dont_write_bytecode = str(self._scratch), True
        sys.path[:] = filter(self._is_reachable, sys.path)
        if sys.platform == "linux":
            _landlock(self._reachable)
        sys.addaudithook(self._audit)

    def _is_reachable(self, path: str) -> bool:
        return any(map(Path(os.path.realpath(path)).is_relative_to, self._reachable))

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("open", "sqlite3.connect") and not isinstance(arguments[0], int):
            # Libraries look for settings in many places, and expect only that a file may be absent.
            if os.path.isfile(path := os.fsdecode(arguments[0])) and not self._is_reachable(path):
                self._refuse(os.path.abspath(path))
        elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
            self._refuse(":".join(map(str, filter(None, arguments[:2]))))
        elif event in ("socket.connect", "socket.sendto"):
            address = arguments[1]
            self._refuse(":".join(map(str, address[:2])) if isinstance(address, tuple) else os.fsdecode(address))

    def _refuse(self, place: str) -> None:
        self.refused.append(place)
        raise PermissionError(errno.EACCES, "Outside the model's folder", place)


def _software(project: Path, hidden: Sequence[Path]) -> Iterator[Path]:
    """Installed packages count wherever they lie, as in a virtual environment inside the project."""
    packages = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    packages += [os.path.join(prefix, part) for prefix in (sys.prefix, sys.base_prefix) for part in ("lib", "share")]
    system = [*_SYSTEM, *_SYSTEM_DATA, sys.executable, *filter(os.path.isfile, glob.glob("/etc/*"))]
    searched = [
        Path(entry).resolve() for entry in (*sys.path, *os.environ.get("LD_LIBRARY_PATH", "").split(":")) if entry
    ]
    others = [entry for entry in searched if not entry.is_relative_to(project) or entry.name == "site-packages"]
    for root in {*others, *(Path(place).resolve() for place in packages + system)}:
        yield from _apart_from(root, hidden)


def _apart_from(root: Path, hidden: Sequence[Path]) -> Iterator[Path]:
    """A project may lie inside the system's folders, as /usr/src/app does."""
    if not any(place.is_relative_to(root) for place in hidden):
        yield root
    elif root not in hidden:
        with suppress(OSError):
            for child in root.iterdir():
                if not child.is_symlink():
                    yield from _apart_from(child, hidden)


def landlock_version() -> int:
    """0 where the kernel lacks Landlock, or a container's profile forbids it."""
    return max(0, _system_call(_CREATE_RULESET, None, 0, _ASK_VERSION)) if sys.platform == "linux" else 0


def _landlock(readable: Sequence[Path]) -> None:
    if not (version := landlock_version()):
        return
    handled = struct.pack("QQ", _READ_FILE, _CONNECT_TCP * (version >= _FIRST_VERSION_WITH_TCP))
    rules = _checked(_system_call(_CREATE_RULESET, handled, len(handled), 0))
    for path in readable:
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            place = os.open(path, os.O_PATH)
            _checked(_system_call(_ADD_RULE, rules, _PATH_BENEATH, struct.pack("=Qi", _READ_FILE, place), 0))
            os.close(place)
    _checked(ctypes.CDLL(None, use_errno=True).prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_long, (1, 0, 0, 0))))
    _checked(_system_call(_RESTRICT_SELF, rules, 0))
    os.close(rules)


def _system_call(*arguments: int | bytes | None) -> int:
    typed = (ctypes.c_long(one) if isinstance(one, int) else one for one in arguments)
    return int(ctypes.CDLL(None, use_errno=True).syscall(*typed))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), f"Landlock: {os.strerror(ctypes.get_errno())}")
    return result
