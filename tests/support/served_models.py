"""A model with many kinds of feature, rows for it, and `mlflow models serve`."""

import base64
import io
import json
import os
from contextlib import contextmanager

import httpx
import numpy as np
import pandas as pd
from PIL import Image

from remote.servers import free_ports, listens, server
from trimtab.models.saved_model import SavedModel
from trimtab.prediction.entry import Request
from trimtab.prediction.scored_table import ScoredTable
from trimtab.scans.own_model import served_faults, sound_numbers, validation_sample
from trimtab.serving.encoder import Encoding
from trimtab.serving.kinds.column import column_of
from trimtab.serving.network import Network
from trimtab.serving.recipe import Recipe
from trimtab.spec.loading import load_prediction
from trimtab.store.location import Location
from trimtab.tracking.model_folder import write_model_folder

SCALARS = [
    column_of("x.1", "number", fill=0.0, mean=1.0, spread=2.0),
    column_of("code", "category", "text", fill=0.0, values=["007", "12"], stored_as="int32"),
    column_of("seen", "time", "timestamp", [7], fill=0.0, mean=20_500.0, spread=100.0),
]
OTHERS = [
    column_of("floor", "category", "integer", fill=0.0, values=["1", "2"], stored_as="int32"),
    column_of("member", "category", "boolean", fill=0.0, values=["false", "true"], stored_as="int32"),
    column_of("patch", "tensor", shape=[2, 2], fill=0.0),
    column_of("steps", "sequence", shape=[3], fill=0.0),
    column_of("clicks", "sparse", shape=[5], fill=0.0, mean_bytes=16),
    column_of("photo", "image", "bytes", [2, 2, 1], fill=0.0, stored_as="uint8", divisor=255.0, mean_bytes=80),
]
CLASSES = column_of("y", "class", "text", values=["no", "yes"], stored_as="int32")


def write_untrained(folder, features, label=CLASSES, sources=None):
    encoding = Encoding(features, label, [1] * len(label.values), sources=sources or {})
    recipe = Recipe("m", "mlp", {"units": [8]}, "", 0, 1)
    weights = Network.build(recipe, encoding, folder).model.get_weights()
    write_model_folder(Location.of(folder), recipe, encoding, weights, folder, [])
    return folder


def scored(spark, model, source, output, overwrite=False, prefix="", key="path", allow_out_of_range=False, **overrides):
    """What `trimtab predict` does, in a session that is there already."""
    from trimtab.prediction.job import score

    target = ScoredTable(Location.of(output), overwrite)
    pipeline = load_prediction({key: str(source)}, overrides)
    request = Request(str(model), pipeline, Location.of(output), target, prefix, print, allow_out_of_range)
    try:
        return score(spark, request, SavedModel(model))
    finally:
        target.tidy()


def write_model_of_every_kind(folder):
    return write_untrained(folder, SCALARS + OTHERS)


def png():
    Image.fromarray(np.array([[0, 90], [200, 255]], np.uint8)).save(file := io.BytesIO(), "png")
    return file.getvalue()


def typed_rows():
    """As a Python caller has them. The last row has nothing."""
    return pd.DataFrame(
        {
            "x.1": [3.0, -2.0, np.nan],
            "code": ["007", "unheard of", None],
            "seen": pd.to_datetime(["2026-03-01 12:30:00", "2026-02-01 00:00:00", None]),
            "floor": [2, 9, None],
            "member": [True, False, None],
            "patch": [np.eye(2), np.ones((2, 2)), None],
            "steps": [np.array([1.0, 2.0]), np.array([0.5]), None],
            "clicks": [np.array([0, 2.0, 0, 0, 0]), np.array([1.0, 0, 0, 0, 1]), None],
            "photo": [png(), png(), None],
        }
    )


def json_rows():
    """The same, as a JSON client might send them: in another order, and with a column that is no feature."""
    photo = base64.b64encode(png()).decode()
    names = ["photo", "clicks", "steps", "patch", "member", "floor", "seen", "code", "x.1", "note"]
    one = [photo, {"indices": [1], "values": [2]}, [1, 2], [[1, 0], [0, 1]], True, 2, "2026-03-01T14:30:00+02:00"]
    two = [photo, [1, 0, 0, 0, 1], [0.5], [1, 1, 1, 1], False, 9, "2026-02-01"]
    cells = [[*one, "007", 3, "a"], [*two, "unheard of", "-2", "b"], [None] * len(names)]
    return [dict(zip(names, row, strict=True)) for row in cells]


def check_answers(ask, folder):
    """`ask` takes a request's body, and gives the status and the answer."""
    import mlflow

    expected, rows = mlflow.pyfunc.load_model(str(folder)).predict(typed_rows()), json_rows()
    assert expected["probability_yes"].nunique() == 3
    bodies = [
        ({"dataframe_records": rows}, [0, 1, 2]),
        ({"dataframe_split": {"columns": list(rows[0]), "data": [list(row.values()) for row in rows]}}, [0, 1, 2]),
        ({"inputs": {name: [row[name] for row in rows] for name in rows[0]}}, [0, 1, 2]),
        ({"inputs": rows}, [0, 1, 2]),
        ({"instances": [rows[0], rows[0]]}, [0, 0]),
        *(({"dataframe_records": [row]}, [index]) for index, row in enumerate(rows)),
    ]
    for body, places in bodies:
        status, answer = ask(body)
        assert status == 200, answer
        found, wanted = pd.DataFrame(answer["predictions"]), expected.iloc[places].reset_index(drop=True)
        pd.testing.assert_frame_equal(found, wanted, check_dtype=False, rtol=0, atol=1e-6)
    lacking = {name: value for name, value in rows[0].items() if name != "floor"}
    for row, said in ((lacking, "missing inputs ['floor']"), ({**rows[0], "x.1": "much"}, "Column 'x.1' must hold")):
        status, answer = ask({"dataframe_records": [row]})
        assert status == 400 and said in json.dumps(answer)


@contextmanager
def served(model, environment_folder, variables):
    programs, [port] = environment_folder / "bin", free_ports(1)
    command = [programs / "mlflow", "models", "serve", "-m", model, "--env-manager", "local"]
    command += ["--host", "127.0.0.1", "--port", port]
    variables = {**variables, "PATH": f"{programs}{os.pathsep}{variables['PATH']}"}
    with (
        server(command, model.parent / "server.log", lambda: listens(port), env=variables),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=300) as client,
    ):

        def ask(body):
            """Text is sent as CSV, and anything else as JSON."""
            as_csv = {"content": body, "headers": {"Content-Type": "text/csv"}}
            answer = client.post("/invocations", **(as_csv if isinstance(body, str) else {"json": body}))
            return answer.status_code, answer.json()

        yield ask


def scan_model(pyfunc, raw, stored, batch_size):
    """scan-model's checks of the numbers, on a model that is loaded in this process."""
    network = pyfunc.get_raw_model()
    sample = validation_sample(network.encoding, raw, stored)
    fault = next(served_faults(pyfunc.predict, network, network.rebuilt, sample, batch_size), None)
    return fault.verdict() if fault else sound_numbers(sample)
