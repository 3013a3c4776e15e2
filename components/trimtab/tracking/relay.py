"""Shows training in MLflow while it runs. MLflow being slow or away never holds training up, and loses nothing."""

import queue
import threading
import traceback
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from trimtab.errors import describe
from trimtab.runs.run_folder import RunFolder
from trimtab.serving import Recipe

_DRAIN_SECONDS = 20
_RETRY_SECONDS = 5

Epochs = tuple[str, Sequence[Mapping[str, Any]]]


class Relay:
    def __init__(self, run: RunFolder, attempt: str, recipes: Sequence[Recipe], say: Callable[[str], None]) -> None:
        self._run, self._attempt, self._say = run, attempt, say
        self._recipes = {recipe.name: recipe for recipe in recipes}
        self._waiting: queue.SimpleQueue[Epochs | str | None] = queue.SimpleQueue()
        self._stopping, self._is_away = threading.Event(), False
        self._thread = threading.Thread(target=self._relay, daemon=True)
        self._thread.start()

    def add(self, recipes: Sequence[Recipe]) -> None:
        self._recipes |= {recipe.name: recipe for recipe in recipes}

    def epochs(self, model: str, history: Sequence[Mapping[str, Any]]) -> None:
        self._waiting.put((model, history))

    def stop(self, close_as: str | None = None) -> None:
        """`close_as` is an MLflow run status. None leaves the runs open; the publish step logs what is missing."""
        self._waiting.put(close_as)
        self._stopping.set()
        self._thread.join(_DRAIN_SECONDS)

    def _relay(self) -> None:
        @cache
        def recorder() -> Any:
            from trimtab.tracking.recorder import Recorder

            return Recorder(self._run, self._attempt)

        def log(model: str, history: Sequence[Mapping[str, Any]]) -> None:
            recipe = self._recipes[model]
            recorder().log_epochs(recorder().child(model, recipe.build, recipe.params), history)

        is_in_step = self._insist(recorder)
        item: Epochs | str | None = ("", [])
        while isinstance(item, tuple):
            # All that has piled up goes in one call a model, or short epochs would leave MLflow ever further behind.
            histories = defaultdict[str, list[Mapping[str, Any]]](list)
            while isinstance(item := self._waiting.get(), tuple):
                histories[item[0]] += item[1]
                if self._waiting.empty():
                    break
            is_in_step = is_in_step and all(self._insist(log, *pair) for pair in histories.items())
        if item and is_in_step:
            self._insist(lambda: recorder().close_open_runs(item))

    def _insist(self, call: Callable[..., object], *arguments: Any) -> bool:
        """False if training ended before MLflow came back."""
        while True:
            try:
                call(*arguments)
            except Exception as error:
                if not self._is_away:
                    traceback.print_exc()
                    self._say(f"MLflow does not take the metrics, so they wait: {describe(error)[:300]}")
                self._is_away = True
                if self._stopping.wait(_RETRY_SECONDS):
                    return False
            else:
                if self._is_away:
                    self._say("MLflow is back")
                self._is_away = False
                return True
