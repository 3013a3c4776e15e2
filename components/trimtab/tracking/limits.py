"""What MLflow accepts as a key, a value and a batch."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import TypeVar

from mlflow.entities import Metric, Param, RunTag

from trimtab.store.json_values import digest

_KEY_LENGTH, _VALUE_LENGTH = 240, 5000
_MOST_METRICS, _MOST_OTHERS = 1000, 100
_BATCH_BYTES, _ENTRY_BYTES = 990_000, 250
"""Of a request; and what an entry's field names, time and step take of it at most."""

Entry = TypeVar("Entry", Metric, Param, RunTag)


def key(name: str) -> str:
    """MLflow takes few characters in a key. A changed key gets a suffix, so that two never become one."""
    safe = re.sub(r"[^\w.\- ]|^\.", "_", name)[:_KEY_LENGTH] or "_"
    return name if safe == name else f"{safe}-{digest(name)[:6]}"


def value(text: str) -> str:
    """No database takes half of a surrogate pair, and PostgreSQL takes no NUL."""
    return re.sub("[\0\ud800-\udfff]", "\ufffd", text[:_VALUE_LENGTH])


def batches(entries: Sequence[Entry]) -> Iterator[list[Entry]]:
    """A request is JSON in ASCII, where one character can take 12 bytes."""
    batch: list[Entry] = []
    held = 0
    for entry in entries:
        size = _ENTRY_BYTES + len(json.dumps([entry.key, entry.value]))
        if len(batch) == (_MOST_METRICS if isinstance(entry, Metric) else _MOST_OTHERS) or held + size > _BATCH_BYTES:
            yield batch
            batch, held = [], 0
        batch.append(entry)
        held += size
    if batch:
        yield batch
