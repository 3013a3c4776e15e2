"""A store whose client remembers absent names, as NFS's does. `make test-nodes` runs on a mount that does."""

import os
from pathlib import Path

import pyarrow.fs as pafs
import pytest

from trimtab.store import location
from trimtab.store.events import EventReader
from trimtab.store.location import Location


class Client:
    """A name that it found absent stays so until its folder is opened."""

    def __init__(self):
        self.absent, self._disk = set(), pafs.LocalFileSystem()

    def _sees(self, path):
        for place in (*reversed(Path(path).parents), Path(path)):
            if place in self.absent or not place.exists():
                self.absent.add(place)
                return False
        return True

    def open(self, path, flags):
        if not self._sees(path):
            raise FileNotFoundError(path)
        self.absent = {place for place in self.absent if place.parent != Path(path)}
        return os.open(path, flags)

    def open_input_file(self, path):
        if not self._sees(path):
            raise FileNotFoundError(path)
        return self._disk.open_input_file(path)

    def get_file_info(self, what):
        if isinstance(what, str):
            return self._disk.get_file_info(what) if self._sees(what) else pafs.FileInfo(what, pafs.FileType.NotFound)
        return self._disk.get_file_info(what) if self._sees(what.base_dir) else []

    def __getattr__(self, name):
        return getattr(os, name)


@pytest.mark.parametrize(
    "look",
    [
        lambda events: list(EventReader(events, 1).new_events()),
        lambda events: (events / "worker-0-000000.json").exists(),
        Location.children,
        Location.files,
    ],
)
def test_what_another_node_wrote_is_seen_at_once_though_it_was_looked_for_before(monkeypatch, tmp_path, look):
    client, events = Client(), tmp_path / "train/events"
    monkeypatch.setattr(location, "_filesystem", lambda *_: client)
    monkeypatch.setattr(location, "os", client)
    assert not look(Location(str(events)))
    events.mkdir(parents=True)
    (events / "worker-0-000000.json").write_text('{"kind": "finished"}')
    assert client.get_file_info(str(events)).type == pafs.FileType.NotFound
    assert look(Location(str(events)))
