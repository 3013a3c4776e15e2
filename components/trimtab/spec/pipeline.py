"""The whole pipeline file, and the parts of it that commands without one take."""

from collections import Counter
from typing import Any, Literal, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from trimtab.spec.data import Feature, Missing, Shard
from trimtab.spec.graph import Step
from trimtab.spec.judging import RANKING_METRICS, TASK_METRICS, Compare, Metric, Parity, Promote, Ranking, Threshold
from trimtab.spec.kubernetes import Kubernetes
from trimtab.spec.labels import ClassWeight, Label, Task, refuse_ambiguous_names
from trimtab.spec.models import Model, ModelPlan, WarmStart
from trimtab.spec.secrets import written_secrets
from trimtab.spec.section import Document, Name, Section
from trimtab.spec.source import Materialize, Source, Spark, Split
from trimtab.spec.training import Blend, Train

_OWN_KEYS = ("task", "metric", "threshold", "class_weight", "baseline")
"""The keys that each of several labels has in place of the pipeline's."""


class Tracking(Section):
    """Where the run is recorded."""

    uri: str | None = None
    """MLflow's tracking URI. Default: `MLFLOW_TRACKING_URI`, else SQLite in the store."""
    experiment: str | None = Field(default=None, min_length=1)
    """The MLflow experiment. Default: the pipeline's name."""
    register_as: str | None = Field(default=None, pattern=r"^[^/:]+$")
    """The name in the model registry. Default: the pipeline's name."""


class Pipeline(Document):
    """The top level of the file."""

    version: Literal[1] = 1
    """The version of this format."""
    name: Name
    """Names the run folders, the experiment and the registered model."""
    seed: int = Field(default=0, ge=0, lt=2**31)
    """Decides the split, the order of rows and the initial weights."""
    schedule: str | None = Field(default=None, pattern=r"^(@(hourly|daily|weekly|monthly|yearly)|\S+( +\S+){4})$")
    """A cron expression, in UTC, for Airflow, Kubeflow and the chart's CronJob."""
    source: Source
    spark: Spark = Spark()
    label: str = ""
    """The column to predict. A row with no label is dropped and counted. Required, as is `task`, without `labels`."""
    task: Task | None = None
    """The label is a class or a one-hot vector; a number, a tensor or a sequence; or [a list of tags](labels.md)."""
    labels: dict[str, Label] | None = Field(default=None, min_length=1)
    """[Several columns to predict](labels.md), in place of `label` and `task`. A row may lack some of them."""
    label_scale: Literal["auto", "none"] = "auto"
    """`auto` standardises a regression's label for training. Predictions and `rmse` are in its own units."""
    label_kind: Literal["auto", "tensor", "sequence"] = "auto"
    """For a label of lists. `auto`: a sequence if their lengths differ or follow a sequence feature's."""
    label_length: PositiveInt | None = None
    """As a feature's `length`, for a sequence label that follows no feature."""
    sample_weight: str | None = None
    """A column with each row's weight in the loss, as in Keras's `fit`. It is no feature."""
    class_weight: ClassWeight = None
    """Each class's weight in the training loss, by the label's value; 1 for others. `balanced` evens them out."""
    metric: Metric | None = None
    """[Ranks epochs and models](metrics.md), and serves parity and promotion. Default: `log_loss` or `rmse`."""
    threshold: Threshold | None = None
    """For two classes or tags: `f1`, `{precision: 0.9}` or `{recall: 0.8}`. Default: the likelier answer is given."""
    ranking: Ranking | None = None
    baseline: str | None = Field(default=None, min_length=1)
    """A column or SQL expression whose values are [predictions that the model must beat](yardsticks.md)."""
    features: dict[str, Feature] | None = Field(default=None, min_length=1)
    """Exactly these columns are inputs. A list infers their kinds. Default: all but `label` and `exclude`."""
    exclude: list[str] = []
    """Columns that are not inputs."""
    missing: Missing = "fill"
    """A null or NaN feature is filled (the centre, the unknown category, zeros), drops its row, or fails the run."""
    split: Split = Split()
    materialize: Materialize = Materialize()
    shards: PositiveInt | None = None
    """Parts of the training split, of which `auto` may make fewer. Default: `train.workers` at a run's start."""
    shard: Shard = Shard()
    models: list[Model] = Field(default=[Model(name="mlp")], min_length=1)
    """The models to train. Default: the built-in [`tabular`](tabular.md) for a table, else `mlp`."""
    warm_start: WarmStart | None = None
    refit: bool = False
    """The model that ships [trains on with the held-out rows](refit.md). The checks judge it as it was before."""
    train: Train = Train()
    blend: Blend = Blend()
    parity: Parity = Parity()
    compare: Compare = Compare()
    promote: Promote = Promote()
    tracking: Tracking = Tracking()
    kubernetes: Kubernetes = Kubernetes()

    @field_validator("features", mode="before")
    @classmethod
    def _features_from_list(cls, value: Any) -> Any:
        if isinstance(value, list):
            if any(isinstance(item, dict | list) for item in value):
                raise ValueError("a list holds column names only. To give kinds, write a mapping: `distance: number`")
            return dict.fromkeys(value)
        return value

    @field_validator("labels", mode="before")
    @classmethod
    def _labels_have_tasks(cls, value: Any) -> Any:
        if isinstance(value, list | str):
            raise ValueError("write a task for each label: {click: classification, spend: regression}")
        return value

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        features = self.features or {}
        self._check_labels() if self.labels else self._check_label()
        if both := [name for name in self.exclude if name in features]:
            raise ValueError(f"'{both[0]}' is in both features and exclude. Keep one")
        if self.shards and self.shards < self.train.workers:
            raise ValueError(
                f"train.workers is {self.train.workers}, but shards is {self.shards}, so a worker would be idle. "
                "Use at least as many shards as workers"
            )
        name, count = Counter(name for model in self.models for name in model.names()).most_common(1)[0]
        if count > 1:
            raise ValueError(f"models has {count} models named '{name}'. Give each its own name")
        return self

    def _check_labels(self) -> None:
        if self.label or self.task:
            raise ValueError("labels stands in place of label and task. Remove those two")
        for key in _OWN_KEYS[1:]:
            if getattr(self, key):
                name = self.by_label[0].label
                raise ValueError(
                    f"with labels, each has its own {key}. Move it: labels: {{{name}: {{task: ..., {key}: ...}}}}"
                )
        for key in ("ranking", "label_length", "label_kind"):
            if getattr(self, key) not in (None, "auto"):
                raise ValueError(f"{key} is for a pipeline with one label. Remove it, or use label and task")
        if self.promote.metric != "loss":
            raise ValueError("with labels, each is compared by its own metric. Remove promote.metric")
        refuse_ambiguous_names(self.labels or ())
        for one in self.by_label:
            try:
                one._check_label()
            except ValueError as error:
                raise ValueError(f"labels.{one.label}: {error}") from None

    def _check_label(self) -> None:
        if not (self.label and self.task):
            raise ValueError(f"'{'task' if self.label else 'label'}' is required. Add it, or give several in labels")
        features = self.features or {}
        if self.label in features:
            raise ValueError(f"'{self.label}' is both the label and a feature. Remove it from features")
        if self.sample_weight in (self.label, *features):
            raise ValueError(f"sample_weight: '{self.sample_weight}' is the label or a feature. Copy it in source.sql")
        if self.class_weight and self.task != "classification":
            raise ValueError("class_weight is for task: classification. Use sample_weight for a regression")
        if (self.label_kind != "auto" or self.label_length) and self.task != "regression":
            raise ValueError("label_kind and label_length are for task: regression. Remove them")
        for key, metric in (("metric", self.metric), ("promote.metric", self.promote.metric)):
            if metric in RANKING_METRICS and not self.ranking:
                raise ValueError(f"{key} is {metric}, which needs groups of rows to rank. Add `ranking: COLUMN`")
            if metric not in (None, "loss", *RANKING_METRICS, *(metrics := TASK_METRICS[self.task])):
                raise ValueError(f"{key} is {metric}, which a {self.task} lacks. Use one of: {', '.join(metrics)}")
        if self.threshold and self.task == "regression":
            raise ValueError("threshold is for task: classification. Remove it")
        if self.ranking and self.task == "multilabel":
            raise ValueError("ranking needs one score for each row, which task: multilabel does not give. Remove it")

    @property
    def by_label(self) -> list[Self]:
        """For each label, the pipeline that would have only that one."""
        each = (
            self.model_copy(update={key: getattr(settings, key) for key in _OWN_KEYS} | {"label": name, "labels": None})
            for name, settings in (self.labels or {}).items()
        )
        return list(each) or [self]

    @property
    def model_name(self) -> str:
        """The name in MLflow's registry."""
        return self.tracking.register_as or self.name

    def hands_over(self, step: Step) -> bool:
        """Whether, on a cluster, the step's work is done in a pod with a GPU. No password is sent there."""
        has_password = step.name == "compare" and written_secrets({"uri": self.tracking.uri})
        return step.follows_device and self.train.device == "gpu" and not has_password

    def model_plans(self) -> list[ModelPlan]:
        return [plan for model in self.models for plan in model.plans(self.seed)]


class Standalone(Document):
    """Which Spark and which MLflow a command uses."""

    name: str = "doctor"
    spark: Spark = Spark()
    tracking: Tracking = Tracking()


class Prediction(Standalone):
    """What `trimtab predict` reads."""

    name: str = "predict"
    source: Source
    features: dict[str, Feature] | None = None
    """The kind that the model takes each column as."""


Settings = Pipeline | Standalone
SourceSettings = Pipeline | Prediction
