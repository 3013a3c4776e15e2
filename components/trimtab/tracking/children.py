"""The child runs: exactly one for each of the summary's models."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from trimtab.runs.results import Summary
from trimtab.tracking.decision import check_details
from trimtab.tracking.marks import NOTE
from trimtab.tracking.recorder import Recorder, epoch_scores, prefixed
from trimtab.tracking.wording import as_markdown, shortened

_NOTE_LENGTH = 2000


def log_models(recorder: Recorder, summary: Summary) -> None:
    """The best model's scores go to the parent too."""
    curves = check_details(summary, "parity").get("curves") or {}
    for entry in summary["models"]:
        is_best = entry["name"] == summary["best"]
        members = {"members": entry["members"]} if "members" in entry else {}
        child = recorder.child(entry["name"], entry["build"], {**entry["params"], **members})
        recorder.log_epochs(child, entry["history"])
        if entry["name"] == curves.get("model"):
            _log_in_memory(recorder, child, curves["in_memory"])
        final = {**prefixed("validation", entry["validation"]), **prefixed("test", entry["test"])}
        # A model that keeps an earlier epoch's weights gets one more point, since MLflow's tables show the last.
        ends_as_last_epoch = not entry["history"] or entry["history"][-1]["validation"] == entry["validation"]
        for run_id in (child, recorder.run_id) if is_best else (child,):
            recorder.log_metrics(run_id, final, step=len(entry["rows_per_epoch"]) + (not ends_as_last_epoch))
        tags = {"trimtab.status": entry["status"], "trimtab.best": str(is_best).lower()}
        tags |= {"trimtab.cause": fault["cause"]} if (fault := entry.get("fault")) else {}
        tags |= {f"trimtab.warning.{warning['kind']}": warning["message"] for warning in entry.get("warnings", [])}
        if entry["message"]:
            tags[NOTE] = as_markdown(shortened(entry["message"], _NOTE_LENGTH))
        recorder.set_tags(child, tags)
        recorder.client.set_terminated(child, "FAILED" if entry["status"] == "diverged" else "FINISHED")


def _log_in_memory(recorder: Recorder, child: str, fits: Sequence[Sequence[Mapping[str, Any]]]) -> None:
    """The mean of parity's fits at each epoch. It is not finite if any fit's value is not."""
    values = defaultdict[tuple[str, int], list[float]](list)
    for entry in chain.from_iterable(fits):
        for name, value in prefixed("in_memory", epoch_scores(entry)).items():
            values[name, entry["epoch"]].append(math.nan if value is None else value)
    recorder.log_points(child, [(name, sum(found) / len(found), epoch) for (name, epoch), found in values.items()])
