"""`caching_mount.py FOLDER MOUNT`: shows a folder as an NFS client would, on a kernel that has no NFS.

A name that was found absent stays absent for a minute, whatever other mounts write, until its folder is opened.
"""

import errno
import os
import sys
import time
from collections import defaultdict

import mfusepy as fuse

_ABSENT_SECONDS = 60
_STAT = ("st_mode", "st_nlink", "st_uid", "st_gid", "st_size")


class CachingMount(fuse.Operations):
    use_ns = True

    def __init__(self, folder):
        self._folder, self._absent = folder, defaultdict(dict)

    def getattr(self, path, fh=None):
        parent, name = os.path.split(path)
        if self._absent[parent].get(name, 0) > time.monotonic():
            raise fuse.FuseOSError(errno.ENOENT)
        try:
            found = os.lstat(self._folder + path)
        except FileNotFoundError:
            self._absent[parent][name] = time.monotonic() + _ABSENT_SECONDS
            raise fuse.FuseOSError(errno.ENOENT) from None
        times = {f"st_{kind}time": getattr(found, f"st_{kind}time_ns") for kind in "amc"}
        return {key: getattr(found, key) for key in _STAT} | times

    def opendir(self, path):
        self._absent.pop(path, None)
        return 0

    def readdir(self, path, fh):
        return [".", "..", *os.listdir(self._folder + path)]

    def mkdir(self, path, mode):
        os.mkdir(self._made(path), mode)
        return self._given_to_caller(path)

    def create(self, path, mode, flags):
        handle = os.open(self._made(path), flags | os.O_CREAT, mode)
        self._given_to_caller(path)
        return handle

    def rename(self, old, new):
        self._absent.pop(new, None)
        return os.rename(self._folder + old, self._made(new)) or 0

    def link(self, target, source):
        return os.link(self._folder + source, self._made(target)) or 0

    def open(self, path, flags):
        return os.open(self._folder + path, flags)

    def read(self, path, size, offset, fh):
        return os.pread(fh, size, offset)

    def write(self, path, data, offset, fh):
        return os.pwrite(fh, data, offset)

    def release(self, path, fh):
        return os.close(fh) or 0

    def truncate(self, path, length, fh=None):
        return os.truncate(self._folder + path, length) or 0

    def unlink(self, path):
        return os.unlink(self._folder + path) or 0

    def rmdir(self, path):
        return os.rmdir(self._folder + path) or 0

    def chmod(self, path, mode):
        return os.chmod(self._folder + path, mode) or 0

    def utimens(self, path, times=None):
        return os.utime(self._folder + path, **{"ns": times} if times else {}) or 0

    def statfs(self, path):
        found = os.statvfs(self._folder)
        return {key: getattr(found, key) for key in ("f_bsize", "f_frsize", "f_blocks", "f_bfree", "f_bavail")}

    def _made(self, path):
        """A client knows of the names that it makes itself."""
        parent, name = os.path.split(path)
        self._absent[parent].pop(name, None)
        return self._folder + path

    def _given_to_caller(self, path):
        return os.chown(self._folder + path, *fuse.fuse_get_context()[:2]) or 0


if __name__ == "__main__":
    uncached = dict.fromkeys(("entry_timeout", "attr_timeout", "negative_timeout"), 0)
    options = {"foreground": True, "nothreads": True, "allow_other": True, "default_permissions": True}
    fuse.FUSE(CachingMount(sys.argv[1]), sys.argv[2], **options, **uncached)
