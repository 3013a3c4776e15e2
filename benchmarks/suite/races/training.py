"""Training on Fashion-MNIST at batch 64 with Adam, beside Keras's `fit` and beside itself."""

import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from suite import s3
from suite.race import Contender, Race, Target
from suite.training import ours, peers

_DENSE = "training the 784-128-10 network"
_ROWS = {"mlp": 60_000, "cnn": 8_000}
_GRID = {"units": [64, 128], "learning_rate": [0.0003, 0.001, 0.002, 0.003]}
_COMPILED = {"jit_compile": True, "steps_per_execution": 256}
_LATENCY_SECONDS, _BUCKET = 0.02, f"s3://{s3.BUCKET}/store"


def dense(stack: ExitStack) -> Race:
    xla = [
        _fit(f"fit, XLA, {steps} steps a call", "mlp", steps_per_execution=steps, jit_compile=True)
        for steps in (64, 256)
    ]
    datasets = {"datasets": ours.datasets(ours.prepared())}
    return Race(
        [
            _ours("trimtab", "mlp"),
            _fit("fit", "mlp"),
            *xla,
            Contender("petastorm into fit", peers.petastorm, datasets, "petastorm", most_turns=2),
        ],
        [
            Target(_DENSE, "Petastorm into `fit`", "trimtab", ["petastorm into fit"], 25),
            Target(_DENSE, "default in-memory `fit`", "trimtab", ["fit"], 3, least=3),
            Target(_DENSE, "`fit` with XLA and `steps_per_execution`", "trimtab", [one.name for one in xla], 1.1),
        ],
        turns=9,
    )


def cnn(stack: ExitStack) -> Race:
    """XLA with `steps_per_execution` is left out: it puts convolutions in a loop, where they are many times slower."""
    fits = [
        _fit("fit", "cnn"),
        _fit("fit, 50 steps a call", "cnn", steps_per_execution=50),
        replace(_fit("fit, XLA", "cnn", jit_compile=True), most_turns=1),
    ]
    target = Target("training a small CNN", "the best in-memory `fit`", "trimtab", [one.name for one in fits], 0.97)
    return Race([_ours("trimtab", "cnn"), *fits], [target], turns=7)


def workers(stack: ExitStack) -> Race:
    two, one = _ours("2 workers", "mlp", workers=2, options={"pinned": True}), _ours("1 worker", "mlp", cores=1)
    return Race([two, one], [Target("2 workers, a core each", "1 worker on one core", two.name, [one.name], 1.7)], 11)


def search(stack: ExitStack) -> Race:
    store = ours.prepared()
    models = [{"units": units, "learning_rate": rate} for units in _GRID["units"] for rate in _GRID["learning_rate"]]
    grid = [{"name": "mlp", "build": "mlp", "grid": _GRID}]
    given, work = {"datasets": ours.datasets(store), "models": models}, "a search over 8 models, the whole step"
    default, xla = (
        Contender(name, peers.search, given | {"compiling": compiling}, process="fit", most_turns=most)
        for name, compiling, most in (
            ("fit", {}, 1),
            ("fit, XLA", _COMPILED, 2),
        )
    )
    return Race(
        [Contender("trimtab", ours.steps, {"store": store, "models": grid, "workers": 2}), default, xla],
        [
            Target(work, "8 default `fit` runs in turn", "trimtab", [default.name], 4),
            Target(work, "8 runs of `fit` with XLA and `steps_per_execution`", "trimtab", [xla.name], 3),
        ],
        turns=2,
    )


def table_search(stack: ExitStack) -> Race:
    store, rates = ours.prepared_table(), np.geomspace(0.0003, 0.03, 32).round(6).tolist()
    grid = [{"name": "mlp", "build": "mlp", "params": {"units": 32}, "grid": {"learning_rate": rates}}]
    given = {"datasets": ours.datasets(store), "models": [{"units": 32, "learning_rate": rate} for rate in rates]}
    xla = Contender("fit, XLA", peers.search, given | {"compiling": _COMPILED}, process="fit")
    work, beside = "a search over 32 small table models, the whole step", "32 runs of `fit` with XLA"
    return Race(
        [Contender("trimtab", ours.steps, {"store": store, "models": grid, "workers": 2, "strategy": "auto"}), xla],
        [Target(work, f"{beside} and `steps_per_execution`", "trimtab", [xla.name], 8)],
        turns=1,
    )


def first_remote_epoch(stack: ExitStack) -> Race:
    given = {"store": ours.prepared(), "models": [{"name": "mlp", "build": "mlp"}]}
    far = Contender("S3", ours.first_epochs, given | {"bucket": _BUCKET}, variables=_distant_s3(stack))
    near = Contender("local disk", ours.first_epochs, given)
    work = "the first epoch from S3, with no cache and 20 ms a request"
    return Race([far, near], [Target(work, "the first from local disk", far.name, [near.name], 0.8)], turns=3)


def remote(stack: ExitStack) -> Race:
    far = _ours("S3", "mlp", variables=_distant_s3(stack), bucket=_BUCKET)
    target = Target("training from S3, 20 ms a request", "training from local disk", "S3", ["local disk"], 0.9)
    return Race([far, _ours("local disk", "mlp")], [target], turns=11)


def _distant_s3(stack: ExitStack) -> dict[str, str]:
    port = stack.enter_context(s3.seaweedfs(Path(stack.enter_context(tempfile.TemporaryDirectory()))))
    return s3.variables(stack.enter_context(s3.delaying(port, _LATENCY_SECONDS)).port)


def _ours(name: str, build: str, cores: int = 2, variables: dict | None = None, **arguments) -> Contender:
    arguments |= {"store": ours.prepared(_ROWS[build]), "models": [{"name": build, "build": build}]}
    return Contender(name, ours.epochs, arguments, cores=cores, variables=variables or {})


def _fit(name: str, build: str, **compiling) -> Contender:
    arguments = {"datasets": ours.datasets(ours.prepared(_ROWS[build])), "build": build, "compiling": compiling}
    return Contender(name, peers.in_memory, arguments, process="fit")


RACES = {
    "training-dense": dense,
    "training-cnn": cnn,
    "training-workers": workers,
    "training-search": search,
    "training-table-search": table_search,
    "training-s3": remote,
    "training-first-epoch": first_remote_epoch,
}
