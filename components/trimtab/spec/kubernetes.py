"""Settings for the pods of a run on Kubernetes. A local run does not read them."""

from typing import Literal, Self

from pydantic import JsonValue, NonNegativeInt, PositiveInt, field_validator

from trimtab.errors import suggest
from trimtab.spec.graph import STEPS
from trimtab.spec.section import Section


class Pod(Section):
    """One step's pod. It adds to, and overrides, what `kubernetes` sets for all pods."""

    resources: dict[Literal["requests", "limits"], dict[str, str]] = {}
    """`requests` and `limits`, as Kubernetes spells them."""
    node_selector: dict[str, str] = {}
    """Labels that the node must have."""
    tolerations: list[dict[str, JsonValue]] = []
    """As Kubernetes spells them."""
    secrets: list[str] = []
    """Names of Secrets whose keys become environment variables."""
    labels: dict[str, str] = {}
    """Added to the pod."""

    def under(self, shared: "Pod") -> Self:
        kinds = {*shared.resources, *self.resources}
        merged = {
            "resources": {k: {**shared.resources.get(k, {}), **self.resources.get(k, {})} for k in sorted(kinds)},
            "node_selector": {**shared.node_selector, **self.node_selector},
            "tolerations": [*shared.tolerations, *self.tolerations],
            "secrets": list(dict.fromkeys([*shared.secrets, *self.secrets])),
            "labels": {**shared.labels, **self.labels},
        }
        return self.model_copy(update=merged)


class Workers(Pod):
    """The workers' pods. Under `train.device: gpu` each also asks for one GPU."""

    image: str | None = None
    """An image with more packages for your builders. Default: the deployment's TensorFlow image."""
    shared_memory: str = "1Gi"
    """The size of `/dev/shm`, which NCCL uses."""
    queue: str | None = None
    """A Kueue LocalQueue, which admits all the workers at once."""
    restarts: NonNegativeInt = 3
    """How often the group starts again after one of its pods is lost. If set, it overrides `train.restarts`."""
    wait_seconds: PositiveInt = 3600
    """How long the workers may wait for a place before the step fails."""


class Kubernetes(Pod):
    """Settings for every pod of a run on Kubernetes. A local run does not read them."""

    steps: dict[str, Pod] = {}
    """Settings for single steps, by the step's name."""
    workers: Workers = Workers()

    @field_validator("steps")
    @classmethod
    def _steps_exist(cls, steps: dict[str, Pod]) -> dict[str, Pod]:
        known = [step.name for step in STEPS]
        for name in steps:
            if name not in known:
                raise ValueError(f"there is no step '{name}'. {suggest(name, known).rstrip('.')}")
        return steps

    def for_step(self, name: str) -> Pod:
        return self.steps.get(name, Pod()).under(self)

    def for_workers(self) -> Workers:
        return self.workers.under(self)
