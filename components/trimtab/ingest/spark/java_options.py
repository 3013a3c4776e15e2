"""How a local Spark's JVM is started. Needs no Spark."""

import sys
from pathlib import Path

CLASS_ARCHIVE = Path(sys.prefix, "share", "trimtab", "spark-classes.jsa")
"""Spark's classes, parsed and verified. Java checks that it fits the jars and itself, and otherwise does without."""

# Made for throughput, where the default collector spends a core on keeping pauses short.
# Spark's classes alone would otherwise cause several full collections.
# Spark makes room before it writes an Arrow value, and Arrow would check the bounds of each again.
_ALWAYS = ("-XX:+UseParallelGC", "-XX:MetaspaceSize=256m", "-Darrow.enable_unsafe_memory_access=true")
# A short job ends before the optimising compiler has paid for itself. Without that, the code cache is too small.
_SHORT_LIVED = ("-XX:TieredStopAtLevel=1", "-XX:ReservedCodeCacheSize=192m")


def java_options(is_short_lived: bool) -> str:
    options = [*_ALWAYS, *_SHORT_LIVED * is_short_lived]
    if CLASS_ARCHIVE.is_file():
        options.append(path_option("-XX:SharedArchiveFile", CLASS_ARCHIVE))
    return " ".join(options)


def path_option(name: str, path: Path) -> str:
    """Quoted as Spark's launcher expects."""
    escaped = str(path).replace("\\", "\\\\").replace('"', '\\"')
    return f'"{name}={escaped}"'
