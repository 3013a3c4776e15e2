"""Shows training in MLflow while it runs. MLflow being slow or away never holds training up."""

import queue
import threading
import traceback
from collections.abc import Callable
from typing import Any

from trimtab.errors import describe
from trimtab.store.run_folder import RunFolder

_DRAIN_SECONDS = 20


class Relay:
    def __init__(self, run: RunFolder, train_attempt: str, say: Callable[[str], None]) -> None:
        self._waiting: queue.SimpleQueue[dict[str, Any] | str | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._relay, args=(run, train_attempt, say), daemon=True)
        self._thread.start()

    def epoch(self, event: dict[str, Any]) -> None:
        self._waiting.put(event)

    def stop(self, close_as: str | None = None) -> None:
        """`close_as` is an MLflow run status. None leaves the runs open, for the publish step."""
        self._waiting.put(close_as)
        self._thread.join(_DRAIN_SECONDS)

    def _relay(self, run: RunFolder, train_attempt: str, say: Callable[[str], None]) -> None:
        try:
            from trimtab.tracking.recorder import Recorder

            recorder = Recorder(run, train_attempt)
            children = {p.name: recorder.child(p.name, p.build, p.params) for p in run.pipeline.model_plans()}
            while isinstance(item := self._waiting.get(), dict):
                recorder.log_epochs(children[item["model"]], [item])
            if item:
                recorder.close_open_runs(item)
        except Exception as error:
            traceback.print_exc()
            say(f"Metrics will reach MLflow only when the run is published: {describe(error)[:300]}")
