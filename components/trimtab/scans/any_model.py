"""Scans a model that is named by a path or a URI.

A Keras file, and an MLflow model of the `keras` or `tensorflow` flavour, load in Keras's safe mode, though MLflow
imports any code and pickled custom objects that the model carries. A SavedModel is run by its default signature. Any
other MLflow model runs its own code, and only its predictions are checked. Trimtab's own model is run by its stored
graph, and by its builder for the gradients. The stored weights of a model that cannot be built are still read.
"""

import json
import sys
from pathlib import Path

import keras
import pandas as pd

from trimtab.errors import InputError, describe
from trimtab.models.loading import NotLoaded, custom_objects_in, load_foreign, load_pyfunc, on_disk, weights_path
from trimtab.models.locating import MLFLOW_SCHEMES
from trimtab.runs.context import Outcome
from trimtab.runs.results import Verdict
from trimtab.scans import model_faults as faults
from trimtab.scans import own_model
from trimtab.scans.any_dataset import first_rows
from trimtab.scans.confined_prediction import predict_alone
from trimtab.scans.entry import ModelRequest
from trimtab.scans.foreign_model import BATCH_SIZE, of_keras, of_signature, scan_foreign
from trimtab.scans.model_faults import Fault
from trimtab.scans.own_model import Sample
from trimtab.scans.pyfunc_model import scan_pyfunc
from trimtab.scans.stored_weights import stored_weights
from trimtab.serving import ColumnError
from trimtab.serving.model import DESCRIPTION_FILE, ServedModel
from trimtab.serving.recipe import load_weights
from trimtab.serving.stored_network import WEIGHTS_FILE
from trimtab.spec.pipeline import Standalone
from trimtab.store.location import Location
from trimtab.tracking.model_folder import NETWORK_FOLDER
from trimtab.tracking.server import limit_waiting
from trimtab.training.devices.choice import use_available_device

_GIVEN_ROWS = 256
_WHICH_MLFLOW = "MLFLOW_TRACKING_URI, or else --store, says which MLflow is asked."


def run(request: ModelRequest) -> Outcome:
    use_available_device("cpu")  # The GPUs may belong to a training.
    limit_waiting(retries=2, seconds=120, unless_set=True)
    return Outcome(verdict=scan(request))


def scan(request: ModelRequest) -> Verdict:
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True  # The model's folder stays as it is.
    try:
        uri = request.target if request.target.startswith(MLFLOW_SCHEMES) else Location.of(request.target).uri
        with on_disk(uri, Standalone(), request.store, _WHICH_MLFLOW) as path:
            is_ours = (path / NETWORK_FOLDER / DESCRIPTION_FILE).exists()
            return _scan_ours(path, request) if is_ours else _scan_other(path, request)
    finally:
        sys.dont_write_bytecode = before


def _scan_ours(folder: Path, request: ModelRequest) -> Verdict:
    """Today's serving code stands in for the model's own, which may be another release's, and must agree with it."""
    import mlflow.pyfunc

    try:
        weights = load_weights((folder / NETWORK_FOLDER / WEIGHTS_FILE).read_bytes())
        json.loads((folder / NETWORK_FOLDER / DESCRIPTION_FILE).read_bytes())
    except Exception as error:  # NumPy passes on whatever its zip reader raises.
        raise InputError(f"{request.target} is damaged: {describe(error)}. Fetch or copy it again.") from None
    try:
        pyfunc, served = mlflow.pyfunc.load_model(str(folder)), ServedModel(folder / NETWORK_FOLDER)
    except ImportError as error:
        numbered = [(f"number {index}", values) for index, values in enumerate(weights)]
        return faults.weights_alone(numbered, f"it does not load: {error}. Install that package, and scan again.")
    except Exception as error:  # A model with no graph runs its builder, which may raise anything.
        return Fault("not_loaded", f"The model folder does not load: {describe(error)}").verdict()
    encoding, count = served.encoding, own_model.rows_to_scan(served.encoding)
    if request.data:
        batch = first_rows(request.data, request.columns, count, are_raw=True)
        name, raw = "rows of --data", pd.DataFrame({n: pd.Series(list(v), dtype=object) for n, v in batch.items()})
    else:
        name, raw = "made-up rows", own_model.made_up_frame(encoding, min(count, faults.ROWS_FOR_BATCH_SIZES))
    try:
        sample = Sample(name, raw, served.encode(raw), *own_model.made_up_labels(encoding, len(raw)))
    except ColumnError as error:
        raise InputError(f"{'--data' if request.data else 'Rows cannot be made up; give --data'}: {error}") from None
    rebuilt, problem = own_model.rebuilt_if_possible(served.network)
    note = problem and f"Gradients were not checked, since that needs the builder: {problem}."
    fault = None if served.network.graph else predict_alone(folder, raw, Path.cwd()).fault()
    fault = fault or next(own_model.served_faults(pyfunc.predict, served.network, rebuilt, sample, BATCH_SIZE), None)
    return fault.verdict() if fault else own_model.sound_numbers(sample, note, has_gradients=rebuilt is not None)


def _scan_other(path: Path, request: ModelRequest) -> Verdict:
    given = first_rows(request.data, request.columns, _GIVEN_ROWS) if request.data else None
    if not (file := weights_path(path)):
        return scan_pyfunc(*load_pyfunc(path), given)
    try:
        model = load_foreign(path, file, custom_objects_in(request.code), request.trust)
    except NotLoaded as reason:
        try:
            return faults.weights_alone(stored_weights(file), str(reason))
        except OSError as error:
            raise InputError(
                f"{request.target} is no Keras model, or is damaged: {error}. Give a file that model.save wrote."
            ) from None
    return scan_foreign(of_keras(model) if isinstance(model, keras.Model) else of_signature(model), given)
