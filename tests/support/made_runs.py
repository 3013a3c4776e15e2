"""Runs that are finished up to blend, made without Spark or training. A model is the slope that it is given."""

import io
from datetime import timedelta

import numpy as np
import pandas as pd
import pyarrow as pa

from support.projects import AS_OF, project, write_files
from trimtab.runs.context import Outcome, StepContext
from trimtab.runs.results import Manifest, Verdict
from trimtab.runs.run_folder import RunFolder
from trimtab.runs.summary import current_manifests, summarise
from trimtab.serving.encoder import Encoding
from trimtab.serving.kinds.column import column_of
from trimtab.serving.network import Network
from trimtab.serving.recipe import Recipe
from trimtab.spec.graph import step_named
from trimtab.spec.loading import load_pipeline
from trimtab.steps import compare, publish
from trimtab.store.location import Location
from trimtab.tracking.model_folder import write_model_folder

TRUE_SLOPE = 2.0
# The slope is in a module that every model has under one name, and that is imported only when it predicts.
BUILDER = """
import keras

class Line(keras.layers.Layer):
    def call(self, x):
        from slope import SLOPE
        return x * SLOPE

def build(inputs, outputs):
    model = keras.Model(inputs, Line()(next(iter(inputs.values()))))
    model.compile("sgd", keras.losses.BinaryCrossentropy(from_logits=True) if outputs == 2 else "mse")
    return model
"""


def rows(count=2000, seed=0, shift=0.0):
    random = np.random.default_rng(seed)
    x, ids = random.normal(shift, 1, count), random.integers(-(2**63), 2**63 - 1, count)
    y = np.where(TRUE_SLOPE * x + random.logistic(size=count) > 0, "yes", "no")
    others = {"noise": random.normal(size=count), "colour": random.choice(["red", "blue"], count)}
    return pd.DataFrame({"_row_id": ids, "x": x, **others, "y": y})


def log_losses(frame, slope, feature="x"):
    return np.logaddexp(0, np.where(frame["y"] == "yes", -1, 1) * slope * frame[feature].to_numpy())


def splits_of(frame):
    half, quarter = len(frame) // 2, len(frame) // 4
    return {"train": frame[:half], "validation": frame[half : half + quarter], "test": frame[half + quarter :]}


def encoding_of(frame, features):
    def column(name, text_kind):
        if frame[name].dtype.kind == "f":
            return column_of(name, "number", fill=0.0)
        return column_of(name, text_kind, "text", fill=0.0, values=sorted(set(frame[name])), stored_as="int32")

    label = column("y", "class")
    return Encoding([column(name, "category") for name in features], label, [1] * len(label.values))


def write_model(folder, slope, encoding):
    code = folder.parent / "code"
    for name, text in {"models.py": BUILDER, "slope.py": f"SLOPE = {slope}", ".trimtab-code": ""}.items():
        (code / "line" / name).write_bytes(text.encode())
    recipe = Recipe("line", "models.py:build", {}, "line", 0, 1)
    with code.on_disk() as path:
        network = Network.build(recipe, encoding, path)
        write_model_folder(folder, recipe, encoding, network.model.get_weights(), path, [])
    return network


def made_run(store, name, run_id, slope, frame=None, features=("x", "colour"), day=0, parity=True, **settings):
    frame = rows() if frame is None else frame
    encoding, splits = encoding_of(frame, features), splits_of(frame)
    task = "classification" if encoding.is_classification else "regression"
    pipeline = load_pipeline(project(store / "projects" / name / run_id, name=name, task=task, **settings))
    run = RunFolder.open(pipeline, Location.of(store), run_id, AS_OF + timedelta(day))

    def materialize(context):
        for split, part in splits.items():
            raw = {key: pa.array(part[key].to_numpy()) for key in part}
            stored = {k: v for column in encoding.columns for k, v in column.store(raw[column.name]).items()}
            write_files(context.output / "dataset" / split, {"_row_id": raw["_row_id"], **stored}, [len(part)], 300)
            write_files(context.output / "raw" / split, raw, [len(part)], 300)
        (context.output / "encoding.json").write_json(encoding.to_json())
        return Outcome({"rows": {split: len(part) for split, part in splits.items()}})

    def blend(context):
        network = write_model(context.output / "model", slope, encoding)
        fed = encoding.feed({key: pa.array(splits["test"][key].to_numpy()) for key in features})
        np.savez(buffer := io.BytesIO(), predicted=network.read(network.model(network.arrange(fed))))
        (context.output / "predictions.npz").write_bytes(buffer.getvalue())
        return Outcome({"best": "line"})

    work = {"materialize": materialize, "blend": blend}
    work["parity"] = lambda _: Outcome(verdict=Verdict(name="parity", passed=parity, message=""))
    for step in ("materialize", "shard", "scan-data", "train", "blend", "scan-model", "parity"):
        attempt(run, step, work.get(step, lambda _: Outcome()))
    return run


def attempt(run, name, function):
    """As `execute`, in this process."""
    step, before = step_named(name), current_manifests(run, with_publish=False)
    number = run.new_attempt(step)
    done = function(StepContext(run, run.folder(name, number), before, print, print))
    ended = {"seconds": 0, "exit_status": 0, "verdict": done.verdict, "result": done.result}
    run.record_attempt(Manifest(step=name, attempt=number, fingerprint=run.fingerprint(step), **ended))
    return done.result


def compared(run):
    return attempt(run, "compare", compare.run)


def published(run):
    attempt(run, "publish", publish.run)
    return summarise(run, current_manifests(run))


def finished(*arguments, **settings):
    compared(run := made_run(*arguments, **settings))
    return published(run)
