"""Settings that decide which models are trained."""

import itertools
import math
import re
import warnings
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, PositiveInt, field_validator, model_validator

from trimtab.spec.section import Name, Section

BATCH_SIZE = "batch_size"
KERAS_FILE = r"\.(keras|h5|hdf5)$"
_MOST_MODELS = 10_000

Choices = Annotated[list[JsonValue], Field(min_length=1)]


@dataclass(frozen=True)
class ModelPlan:
    """One model to train: an entry of `models` at one point of its search."""

    name: str
    build: str
    params: dict[str, Any]
    batch_size: int | None = None
    """Where the search decides it."""


class Draw(Section):
    """How one argument is drawn in a random search. A plain list stands for `choices`."""

    choices: Choices | None = None
    """Values that are equally likely."""
    low: int | float | None = None
    """The least value of a range. If both ends are integers, so are the values."""
    high: int | float | None = None
    """The greatest value of the range."""
    log: bool = False
    """Draws the logarithm evenly, as suits a learning rate."""

    @model_validator(mode="before")
    @classmethod
    def _from_choices(cls, value: Any) -> Any:
        return {"choices": value} if isinstance(value, list) else value

    @model_validator(mode="after")
    def _is_a_list_or_a_range(self) -> Self:
        if self.choices and self.low is None and self.high is None and not self.log:
            return self
        if self.choices or self.low is None or self.high is None:
            raise ValueError("give a list of values, or a range such as {low: 0.0001, high: 0.1, log: true}")
        if not -math.inf < self.low <= self.high < math.inf or (self.log and self.low <= 0):
            raise ValueError("low must be at most high, both finite, and above 0 with log")
        return self

    def drawn(self, trial: Any, name: str) -> Any:
        if self.choices:
            return self.choices[trial.suggest_categorical(name, range(len(self.choices)))]
        is_whole = isinstance(self.low, int) and isinstance(self.high, int)
        return (trial.suggest_int if is_whole else trial.suggest_float)(name, self.low, self.high, log=self.log)


class Model(Section):
    """A model, or a search over many."""

    name: Name
    """Its name in the summary and in MLflow. The points of a search are `NAME-1`, `NAME-2` and so on."""
    build: str = "mlp"
    """`linear`, `mlp`, `cnn`, `tabular`, `models.py:function` or `package.module:function`."""
    file: str | None = Field(default=None, pattern=KERAS_FILE)
    """In place of `build`: an [existing model](existing-models.md), as a compiled `.keras` or `.h5` file."""
    code: str | None = Field(default=None, pattern=r"\.py$")
    """A Python file with the custom layers, losses and metrics that `file` needs."""
    trust: bool = False
    """Lets `file` run the Python code that its `Lambda` layers hold."""
    classes: list[str] | None = Field(default=None, min_length=2)
    """An existing model's classes, in the order of its outputs. Default: ids as they are, and others sorted."""
    own_inputs: bool = False
    """Says that the builder takes no `inputs` and `outputs`, where its source does not show that."""
    assets: list[str] = []
    """Files and folders that [travel with the builder](pretrained.md): paths, URIs, or `hf://OWNER/MODEL/FILE`."""
    params: dict[str, JsonValue] = {}
    """Keyword arguments for the builder. A `file` takes `learning_rate`."""
    grid: dict[str, Choices] = {}
    """Lists of values for the builder's arguments. Every combination is trained. `batch_size` is the model's own."""
    random: dict[str, Draw] = {}
    """Arguments that Optuna draws, from the pipeline's `seed`. `batch_size` is the model's own."""
    trials: PositiveInt = 8
    """How many times `random` is drawn. Each draw is trained at every point of `grid`."""
    sampler: Literal["random", "tpe"] = "random"
    """`tpe` [draws in rounds](search.md#a-search-that-learns), each near the draws that have scored best so far."""
    trials_at_once: PositiveInt = 4
    """The draws in a round of `tpe`. They train side by side."""
    warm_start: bool = True
    """`false` starts from new weights although the pipeline has a `warm_start`."""

    @field_validator("classes", mode="before")
    @classmethod
    def _classes_as_text(cls, value: Any) -> Any:
        return [str(key).lower() if type(key) is bool else key for key in value] if isinstance(value, list) else value

    @model_validator(mode="after")
    def _names_one_model(self) -> Self:
        if self.file and self.build != type(self).model_fields["build"].default:
            raise ValueError("give either build or file. A builder can load a file that is among its assets")
        if not self.file and (self.code or self.trust):
            raise ValueError("code and trust are for a file. Remove them, or add file: old.keras")
        if self.file and (others := set(self.argument_names()) - {"learning_rate"}):
            raise ValueError(f"a file takes only learning_rate, not '{min(others)}'. Load it in a builder for more")
        if self.classes and len(set(self.classes)) < len(self.classes):
            raise ValueError("classes names a class twice. Name each once, in the order of the model's outputs")
        return self

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        given = {"params": set(self.params), "grid": set(self.grid), "random": set(self.random)}
        for one, other in itertools.combinations(given, 2):
            if both := sorted(given[one] & given[other]):
                raise ValueError(f"'{both[0]}' is in both {one} and {other}. Keep one")
        if not self.random and self.trials != type(self).model_fields["trials"].default:
            raise ValueError("trials has no effect without random. Add random, or remove trials")
        if self.sampler == "tpe" and not (self.random and self.trials > self.trials_at_once):
            raise ValueError(
                "sampler: tpe needs the ranges to search in random, and more trials than trials_at_once, "
                "since its first round has no scores to learn from"
            )
        if self.sampler != "tpe" and self.trials_at_once != type(self).model_fields["trials_at_once"].default:
            raise ValueError("trials_at_once has no effect without sampler: tpe. Add that, or remove it")
        if (count := self._count()) > _MOST_MODELS:
            raise ValueError(f"this search has {count:,} models, and the limit is {_MOST_MODELS:,}. Use fewer values")
        if odd := [size for size in self.batch_sizes() if type(size) is not int or size < 1]:
            raise ValueError(f"batch_size is {odd[0]!r}. Use a whole number of at least 1")
        return self

    def names(self) -> list[str]:
        return list(map(self._name, range(self._count())))

    def argument_names(self) -> list[str]:
        """The names of the arguments that the builder must take."""
        return [*self.params, *(name for name in (*self.grid, *self.random) if name != BATCH_SIZE)]

    def plans(self, seed: int = 0) -> list[ModelPlan]:
        """Those that need no scores: all, or the first round of `tpe`. More trials change no earlier model."""
        if not self.random:
            return self._plans_of({}, 0)
        return [plan for _, plans in self.ask(self.study(seed)) for plan in plans]

    def at_once(self) -> int:
        """How many of its models can train at the same time."""
        return math.ceil(self._count() / self.rounds())

    def batch_sizes(self) -> list[Any]:
        """Those that it searches over, if any. Of a range, its two ends."""
        if draw := self.random.get(BATCH_SIZE):
            return list(draw.choices or [draw.low, draw.high])
        return list(self.grid.get(BATCH_SIZE, []))

    def rounds(self) -> int:
        return math.ceil(self.trials / self.trials_at_once) if self.sampler == "tpe" else 1

    def study(self, seed: int) -> Any:
        """Optuna's study, which is to be told losses."""
        import optuna

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        if self.sampler == "random":
            return optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            # The liar counts a round's earlier draws as bad, so that its later ones go elsewhere.
            sampler = optuna.samplers.TPESampler(n_startup_trials=1, constant_liar=True, multivariate=True, seed=seed)
        return optuna.create_study(sampler=sampler)

    def ask(self, study: Any) -> list[tuple[Any, list[ModelPlan]]]:
        """The next round's trials, each with its models."""
        left = self.trials - len(study.get_trials(deepcopy=False))
        trials = (study.ask() for _ in range(min(left, self.trials_at_once) if self.sampler == "tpe" else left))
        drawn = [(trial, {name: draw.drawn(trial, name) for name, draw in self.random.items()}) for trial in trials]
        return [(trial, self._plans_of(draw, trial.number)) for trial, draw in drawn]

    def _plans_of(self, draw: dict[str, Any], number: int) -> list[ModelPlan]:
        """A model for each point of the grid. `number` counts the draws from 0."""
        grid = itertools.product(*self.grid.values())
        points: list[dict[str, Any]] = [{**dict(zip(self.grid, values, strict=True)), **draw} for values in grid]
        return [
            ModelPlan(self._name(index), self.build, {**self.params, **point}, point.get(BATCH_SIZE))
            for index, point in enumerate(points, number * len(points))
        ]

    def _name(self, index: int) -> str:
        return f"{self.name}-{index + 1}" if self.grid or self.random else self.name

    def _count(self) -> int:
        return math.prod(map(len, self.grid.values())) * (self.trials if self.random else 1)


class WarmStart(Section):
    """A model whose weights and encoding this run starts from. A plain string stands for `model`."""

    model: str | None = Field(default=None, min_length=1)
    """An MLflow URI such as `models:/churn@champion`, a model folder or a Keras file. A URI is looked up once a run."""
    run: str | None = Field(default=None, min_length=1)
    """The id of an earlier run of this pipeline in the same store. Its best model is taken."""

    @model_validator(mode="before")
    @classmethod
    def _from_model(cls, value: Any) -> Any:
        return {"model": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _names_one(self) -> Self:
        if (self.model is None) == (self.run is None):
            raise ValueError("give either model or run")
        return self

    @property
    def file(self) -> str | None:
        """`model`, if that is a Keras file. It then brings weights, and no encoding."""
        is_file = self.model and re.search(KERAS_FILE, self.model) and not self.model.startswith(("models:", "runs:"))
        return self.model if is_file else None
