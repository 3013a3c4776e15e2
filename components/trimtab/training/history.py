"""Each model's record, put together from the workers' events. It needs no TensorFlow."""

from collections.abc import Sequence
from typing import Any

from trimtab.serving.recipe import Recipe
from trimtab.spec.secrets import redact
from trimtab.store.events import Event


class History:
    def __init__(self, recipes: Sequence[Recipe]) -> None:
        self.errors: dict[int, Event] = {}
        self.devices: dict[str, str] = {}
        self.traits: dict[str, dict[str, Any]] = {"family": {}, "xla": {}}
        self._models: dict[str, dict[str, Any]] = {
            recipe.name: {
                "name": recipe.name,
                "status": "stopped",
                "message": "",
                "build": recipe.build,
                "params": redact(recipe.params),
                "rows_per_epoch": [],
                "history": [],
                "validation": {},
                "test": {},
                "weights_sha256": None,
            }
            for recipe in recipes
        }

    def add(self, event: Event) -> None:
        model = self._models.get(event.get("model", ""), {})
        match event["kind"]:
            case "ready":
                self.devices[str(event["worker"])] = event["device"]
            case "error":
                self.errors[event["worker"]] = event
            case "epoch":
                model["history"].append({key: event[key] for key in ("epoch", "rows", "loss", "validation", "seconds")})
                model["rows_per_epoch"].append(event["rows"])
            case "diverged" if not model["message"]:
                model.update(status="diverged", message=f"worker {event['worker']}, {event['message']}")
            case "trained":
                self._finish(model, event)

    def models(self) -> list[dict[str, Any]]:
        return list(self._models.values())

    def _finish(self, model: dict[str, Any], event: Event) -> None:
        validation = model["history"][-1]["validation"]
        if None in (validation.get(name, 0) for name in ("loss", "log_loss", "rmse")):
            message = "its validation loss is not finite. Look for a division, logarithm or square root in the model."
            model.update(status="diverged", message=message)
            return
        model.update(status="trained", validation=validation, weights_sha256=event["weights_sha256"])
        for trait, by_model in self.traits.items():
            by_model[model["name"]] = event[trait]


def epoch_line(event: Event, epochs: int) -> str:
    shown = {name: value for name, value in event["validation"].items() if name in ("loss", "accuracy", "rmse")}
    validation = ", ".join(f"{name} {'not finite' if v is None else format(v, '.4g')}" for name, v in shown.items())
    return f"{event['model']}, epoch {event['epoch']} of {epochs}: loss {event['loss']:.4g}; validation {validation}"
