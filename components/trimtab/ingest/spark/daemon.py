"""The process that a local Spark forks its Python workers from: Spark's own, with the libraries imported once."""

import gc
import sys
from importlib import import_module, invalidate_caches
from importlib.util import find_spec
from pathlib import Path

# PyArrow imports pandas, where there is one, as soon as it makes an array.
_PRELOADED = ("pyspark.worker", "pandas", "trimtab.ingest.materialize")


def _prefer_installed_pyspark() -> None:
    """Spark puts its own copy first on the path. That is a zip without bytecode, so every worker would compile it."""
    whole = list(sys.path)
    sys.path[:] = [entry for entry in whole if not Path(entry).match("python/lib/py*.zip")]
    if not (find_spec("pyspark") and find_spec("py4j")):
        sys.path[:] = whole
        invalidate_caches()


def main() -> None:
    _prefer_installed_pyspark()
    gc.disable()
    # Elsewhere, system libraries that these load do not survive a fork.
    for name in _PRELOADED if sys.platform == "linux" else ():
        if find_spec(name):
            import_module(name)
    # A worker collects garbage after each task, and need not look through the libraries each time.
    gc.freeze()
    gc.enable()
    import_module("pyspark.daemon").manager()


if __name__ == "__main__":
    main()
