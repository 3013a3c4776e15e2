"""A group's events as they come, and each model's record from its last checkpoint. It needs no TensorFlow."""

from trimtab.metrics.scores import LOSSES
from trimtab.runs.results import ModelEntry, Trained, result_of
from trimtab.serving import Recipe
from trimtab.serving.labels import LABELS_LOSS
from trimtab.spec.secrets import redact
from trimtab.store.events import Event
from trimtab.store.location import Location
from trimtab.training.checkpoints.files import Checkpoint
from trimtab.training.job import Job, in_run, late_weights_file, weights_file
from trimtab.training.numerics.faults import Fault, HealthWarning
from trimtab.training.progress import Progress

_PASSING_FAULT = (
    "A value was not finite, and was sound when the same batches were trained again from the last checkpoint. "
    "Unless the model draws from tf.random, test the workers' devices with `trimtab doctor`."
)


class Results:
    def __init__(self, job: Job, folder: Location, earlier: "Results | None" = None) -> None:
        """`earlier` is of the attempt's last group of workers."""
        self._job, self._folder = job, folder
        self.errors: dict[int, Event] = {}
        self.devices: dict[str, str] = {}
        self.placements: dict[str, str] = earlier.placements if earlier else {}
        self.peak_memory_bytes: dict[str, int] = earlier.peak_memory_bytes if earlier else {}
        self.checkpoints: dict[str, Checkpoint] = {}
        """Empty until the workers have finished."""
        self.has_grown = False
        """The workers left with work to do, so that new ones give the memory back."""
        self.to_watch: dict[str, int] = {}
        """For `Job.watched`."""
        self._halved: dict[str, int] = {}

    def add(self, event: Event) -> None:
        worker = str(event["worker"])
        match event["kind"]:
            case "ready":
                self.devices[worker] = event["device"]
            case "placed":
                self.placements[worker] = event["device"].rpartition("device:")[2]
            case "memory":
                self.peak_memory_bytes[worker] = max(event["peak_bytes"], self.peak_memory_bytes.get(worker, 0))
            case "error":
                self.errors[event["worker"]] = event
            case "watch":
                self.to_watch[event["model"]] = event["epoch"]
            case "grown":
                self.has_grown = True
            case "halved":
                self._halved |= dict.fromkeys(event["stopped"], event["epoch"])
            case "finished":
                self.checkpoints = {n: Checkpoint(in_run(self._folder, p)) for n, p in event["checkpoints"].items()}

    def collect(self) -> Trained:
        """The train step's result. Puts the weights of each model that is a candidate into the attempt's folder."""
        result = result_of({}, "train")
        result["devices"], result["placements"] = self.devices, self.placements
        result["peak_memory_bytes"] = self.peak_memory_bytes
        for recipe in self._job.recipes:
            name, checkpoint = recipe.name, self.checkpoints[recipe.name]
            progress = checkpoint.progress()
            result["models"].append(record := self._record(recipe, progress))
            if record["status"] == "trained":
                checkpoint.hand_over(weights_file(self._folder, name), late_weights_file(self._folder, name))
                result["family"][name], result["xla"][name] = progress.family, progress.xla
                result["epochs"][name] = progress.kept_epoch
                if progress.late_count:
                    result["late"][name] = progress.epoch
        return result

    def remove_earlier_checkpoints(self) -> None:
        """Of this attempt. They were kept in case the last one got damaged while training went on."""
        for checkpoint in self.checkpoints.values():
            if checkpoint.attempt == self._folder:
                checkpoint.remove_others()

    def _record(self, recipe: Recipe, progress: Progress) -> ModelEntry:
        record: ModelEntry = {
            "name": recipe.name,
            "status": "diverged",
            "message": progress.message,
            "fault": progress.fault.model_dump(mode="json") if progress.fault else None,
            "warnings": [warning.model_dump(mode="json") for warning in progress.warnings],
            "build": recipe.build,
            "params": redact(recipe.params),
            "rows_per_epoch": [entry["rows"] for entry in progress.history],
            "history": progress.history,
            "validation": {},
            "test": {},
            "weights_sha256": None,
        }
        if progress.start:
            record["start"] = progress.start
        if progress.status == "diverged":
            return record
        if epoch := self._job.watched.get(recipe.name):
            passing = HealthWarning(kind="passing_fault", epoch=epoch, name=recipe.name, message=_PASSING_FAULT)
            record["warnings"].append(passing.model_dump(mode="json"))
        validation = progress.validation(progress.kept_epoch) if progress.weights_sha256 else {}
        if None in (validation.get(name, 0) for name in LOSSES):
            fault = Fault(cause="validation", model=recipe.name, finding="its validation loss is not finite")
            return record | {"message": fault.message, "fault": fault.model_dump(mode="json")}
        if recipe.name in self._halved and progress.is_due(self._job.settings.epochs):
            epoch = self._halved[recipe.name]
            message = f"successive halving stopped it after epoch {epoch}."
            return record | {"status": "stopped", "message": message, "validation": progress.validation(epoch)}
        notes = [f"stopped early after epoch {progress.epoch}"] if progress.status == "stopped early" else []
        notes += [f"has the weights of epoch {progress.kept_epoch}"] if progress.kept_epoch < progress.epoch else []
        record["validation"], record["weights_sha256"] = validation, progress.weights_sha256
        return record | {"status": "trained", "message": f"it {' and '.join(notes)}." if notes else ""}


def event_line(event: Event, epochs: int) -> str | None:
    """What a person is told of an event."""
    if event["kind"] == "diverged":
        return f"{event['model']} diverged on {event['message']}"
    if event["kind"] == "warning":
        return f"Warning for {event['model']}, after epoch {event['epoch']}: {event['message']}"
    if event["kind"] == "halved" and event["stopped"]:
        count = len(event["kept"]) + len(event["stopped"])
        return f"After epoch {event['epoch']}, {len(event['kept'])} of {count} go on: {', '.join(event['kept'])}"
    if event["kind"] not in ("epoch", "start"):
        return None
    names = ("loss", LABELS_LOSS, "accuracy", "rmse", event.get("metric"))
    shown = {name: value for name, value in event["validation"].items() if name in names}
    validation = ", ".join(f"{name} {'not finite' if v is None else format(v, '.4g')}" for name, v in shown.items())
    if event["kind"] == "start":
        return f"{event['model']} starts at validation {validation}. {event['note']}".rstrip()
    line = f"{event['model']}, epoch {event['epoch']} of {epochs}: loss {event['loss']:.4g}"
    return f"{line}; validation {validation}" if validation else line
