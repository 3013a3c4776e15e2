"""The report's view of where the time went."""

from typing import Any

from trimtab.runs.results import Manifests, Summary

_PARTS = {
    "input": "waiting for input",
    "graph": "training steps",
    "averaging": "exchanging weights",
    "validation": "validation",
    "building": "building and compiling",
}


def timing(manifests: Manifests, summary: Summary) -> dict[str, Any]:
    """Releases before 0.3.0 did not time an epoch's parts."""
    epochs = [entry for model in summary["models"] for entry in model["history"]]
    timed = [entry["seconds_in"] for entry in epochs if entry.get("seconds_in")]
    parts = [(title, sum(seconds.get(part, 0.0) for seconds in timed)) for part, title in _PARTS.items() if timed]
    return {"steps": list(manifests.values()), "parts": parts, "untimed_epochs": len(epochs) - len(timed)}
