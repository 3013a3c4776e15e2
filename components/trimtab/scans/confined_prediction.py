"""Loads a model folder through MLflow and predicts, in a process that can reach nothing else of the user's."""

import os
import pickle
import sys
import tempfile
import traceback
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from trimtab.errors import InputError, StepFailed, brief
from trimtab.process.forking import MLFLOW, TENSORFLOW, inherited_forks
from trimtab.process.launching import Child, collect_garbage_less_often, exit_with_parent, python_command
from trimtab.scans.confinement import Confinement
from trimtab.scans.model_faults import Fault, reads_outside
from trimtab.serving.stored_network import BuilderChanged
from trimtab.spec.secrets import Scrubber
from trimtab.store.location import Location
from trimtab.training.devices.choice import use_available_device

_MODULE = "trimtab.scans.confined_prediction"
_REQUEST, _ANSWER = "request.pickle", "answer.pickle"


@dataclass(frozen=True)
class Answer:
    predictions: pd.DataFrame | None
    refused: list[str]
    """The paths and hosts that the model asked for in vain."""
    error: str = ""
    lacks: str = ""
    """`input` of the builder or `package`, where that is what the error is about."""

    def fault(self) -> Fault | None:
        """Raises for a package that is not installed, which is no fault of the model's."""
        if not self.error:
            return None
        if self.refused:
            return reads_outside(self.refused[-1])
        if self.lacks == "package":
            raise InputError(f"The model does not load: {self.error}. Install that package where scan-model runs.")
        message = f"With only its own folder within reach, the model does not load and predict: {self.error}."
        return reads_outside(None, self.error) if self.lacks else Fault("not_loaded", message)


def predict_alone(folder: Path, rows: pd.DataFrame, project: Path, device: str = "cpu") -> Answer:
    with tempfile.TemporaryDirectory(prefix="trimtab-") as name:
        scratch, log = Path(name, "alone"), Path(name, "log")
        scratch.mkdir()
        (scratch / _REQUEST).write_bytes(pickle.dumps((folder.resolve(), rows, project, device)))
        command, forks = python_command(_MODULE, str(scratch)), inherited_forks()
        child = Child(command, Location.of(log), Scrubber(), forks=forks, libraries=MLFLOW[:1] + TENSORFLOW)
        try:
            while child.poll() is None:
                child.wait(1)
        finally:
            child.stop()
        print(log.read_text(), end="")
        if not (scratch / _ANSWER).exists():
            raise StepFailed(f"The process that loads the model ended with status {child.poll()}.")
        return Answer(*pickle.loads((scratch / _ANSWER).read_bytes()))


def _answer(scratch: Path) -> None:
    import mlflow.pyfunc

    folder, rows, project, device = pickle.loads((scratch / _REQUEST).read_bytes())
    confinement = Confinement(folder, project, scratch)
    confinement.begin()
    use_available_device(device)
    predictions, said, lacks = None, "", ""
    try:
        predictions = mlflow.pyfunc.load_model(str(folder)).predict(rows)
    except (Exception, SystemExit) as error:  # A builder may raise anything.
        traceback.print_exc()
        said, lacks = brief(error), _what_lacks(error)
    (scratch / _ANSWER).write_bytes(pickle.dumps((predictions, confinement.refused, said, lacks)))


def _what_lacks(error: BaseException) -> str:
    if isinstance(error, ImportError):
        return "package"
    # Keras and TensorFlow have errors of other types for a file that they cannot open.
    is_about_a_file = any(words in str(error) for words in ("not found", "No such file", "Permission denied"))
    is_other_model = type(error).__name__ == BuilderChanged.__name__  # The model has its own copy of the class.
    return "input" if isinstance(error, OSError) or is_about_a_file or is_other_model else ""


if __name__ == "__main__":
    exit_with_parent()
    collect_garbage_less_often()
    _answer(Path(sys.argv[1]))
    os._exit(0)  # Unloading TensorFlow takes a second.
