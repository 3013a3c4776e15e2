"""What `trimtab parity` hands to the process that judges. It needs no TensorFlow."""

from dataclasses import dataclass
from pathlib import Path

from trimtab.runs.context import StepContext


@dataclass(frozen=True)
class Request:
    context: StepContext
    against: str | None = None
    """The name of one of the pipeline's models; by default its first."""
    model: str | None = None
    loader: tuple[str, Path] | None = None
    """Its reference, and the folder that this starts from."""
    trust: bool = False
