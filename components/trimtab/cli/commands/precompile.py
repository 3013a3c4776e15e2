"""`trimtab precompile`."""


def precompile() -> None:
    """Makes Spark start faster in this Python environment."""
    from trimtab.ingest.spark import precompiling
    from trimtab.preflight.machine import check_installed

    check_installed("spark")
    archive = precompiling.precompile()
    print(f"Wrote {archive} ({archive.stat().st_size / 1e6:.0f} MB). Run this again after you upgrade Spark or Java.")
