"""Steps of one stage read each other's folders while those are being made."""

import subprocess
import sys

from trimtab.store.location import Location

FOLDERS = 1000
MAKER = f"""
import pathlib, sys, time
for number in range({FOLDERS}):
    time.sleep(0.0002)
    pathlib.Path(sys.argv[1], str(number)).mkdir()
    pathlib.Path(sys.argv[1], str(number), "file").touch()
"""


def test_a_folder_that_is_being_made_is_listed_as_empty_or_as_it_is(tmp_path):
    with subprocess.Popen([sys.executable, "-c", MAKER, tmp_path]) as maker:
        for number in range(FOLDERS):
            folder = Location.of(tmp_path / str(number))
            listing = folder.files if number % 2 else folder.children
            while not listing() and maker.poll() is None:
                pass
            assert list(listing()) == ["file"]
