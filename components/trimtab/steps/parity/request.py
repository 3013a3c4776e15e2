"""What `trimtab parity` hands to the process that judges. It needs no TensorFlow."""

from dataclasses import dataclass
from pathlib import Path

from trimtab.spec.models import ModelPlan
from trimtab.steps.context import StepContext


@dataclass(frozen=True)
class Request:
    context: StepContext
    plan: ModelPlan
    model: str | None = None
    loader: tuple[str, Path] | None = None
    """Its reference, and the folder that this starts from."""
    trust: bool = False
