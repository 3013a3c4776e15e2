"""Makes Java's archive of Spark's classes.

A run never makes it by itself: that takes longer than several runs save, and a pod would pay for it every time.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from trimtab.errors import InputError
from trimtab.ingest.spark.java_options import CLASS_ARCHIVE


def precompile() -> Path:
    """Replaces the archive, and returns its path. Runs that are under way keep the one that they have open."""
    try:
        CLASS_ARCHIVE.parent.mkdir(parents=True, exist_ok=True)
        # Java cannot make an archive while it uses one.
        CLASS_ARCHIVE.unlink(missing_ok=True)
        scratch = tempfile.TemporaryDirectory(dir=CLASS_ARCHIVE.parent)
    except OSError as error:
        raise InputError(
            f"Cannot write {CLASS_ARCHIVE}: {error.strerror}. Run this as the user who installed Trimtab."
        ) from None
    with scratch as folder:
        made = Path(folder, CLASS_ARCHIVE.name)
        command = [sys.executable, "-m", "trimtab.ingest.spark.rehearsal", str(made)]
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
        if done.returncode or not made.exists():
            last = "\n".join(done.stdout.strip().splitlines()[-5:])
            raise InputError(f"Java made no archive of Spark's classes. Runs work without one. It ended with:\n{last}")
        os.replace(made, CLASS_ARCHIVE)
    return CLASS_ARCHIVE
