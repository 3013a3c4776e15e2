"""Loads the model folder as a user would, and checks it."""

import sys

import mlflow.pyfunc

from trimtab.checks.model import rows_to_scan, scan_model
from trimtab.checks.model_faults import Fault
from trimtab.dataset.reader import open_dataset
from trimtab.errors import InputError, describe
from trimtab.serving.model import ServedModel
from trimtab.steps.context import Outcome, StepContext
from trimtab.store.summary import MODEL_FOLDER, RAW_FOLDER
from trimtab.tracking.model_folder import NETWORK_FOLDER
from trimtab.training.devices import use_available_device


def run(context: StepContext) -> Outcome:
    use_available_device(context.pipeline.train.device)
    validation, encoding = context.split("validation"), context.encoding()
    rows = rows_to_scan(encoding)
    stored = next(validation.batches(rows, shuffle=False))
    raw = next(open_dataset(context.folder("materialize") / RAW_FOLDER / "validation").batches(rows, shuffle=False))
    frame = encoding.raw_frame(raw)
    sys.dont_write_bytecode = True  # The folder is published as it is.
    with (context.folder("blend") / MODEL_FOLDER).on_disk() as folder:
        try:
            model = mlflow.pyfunc.load_model(str(folder))
        except ImportError as error:
            raise InputError(f"The model does not load: {error}. Install that package where scan-model runs.") from None
        except (FileNotFoundError, TypeError, ValueError) as error:
            message = (
                f"The model folder does not load: {describe(error)}. The builder runs again at loading, so it must "
                "give the same model each time and need only its own code and installed packages."
            )
            return Outcome(verdict=Fault("not_loaded", message).verdict())
        # A model that release 0.1.0 stored carries that release's serving code, which lacks what the scan calls.
        network = (
            None if hasattr(model.get_raw_model(), "loss_weights") else ServedModel(folder / NETWORK_FOLDER).network
        )
        return Outcome(verdict=scan_model(model, frame, stored, context.pipeline.train.batch_size, network))
