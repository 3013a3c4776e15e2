"""What an attempt at a step leaves behind when it ends."""

from typing import Any, Literal

from pydantic import BaseModel

from trimtab.errors import EXIT_PASSED, EXIT_REJECTED

FORMAT = 1


class Verdict(BaseModel):
    name: str
    passed: bool | None
    """None is inconclusive: the model is registered, but never promoted."""
    message: str
    details: dict[str, Any] = {}


class Fingerprint(BaseModel):
    settings: str
    """Of the keys of the pipeline file that the step reads."""
    upstream: dict[str, str]
    """The attempt of each step that it followed."""
    outside: str = ""
    """Of inputs that only this step can see: source files, builder code."""


class Manifest(BaseModel):
    format: Literal[1] = 1
    step: str
    attempt: str
    fingerprint: Fingerprint
    seconds: float
    exit_status: int
    message: str = ""
    """What went wrong, for any status but 0."""
    verdict: Verdict | None = None
    other_verdicts: list[Verdict] = []
    """Of checks that the step makes beside its own."""
    result: dict[str, Any] = {}

    @property
    def verdicts(self) -> list[Verdict]:
        return [*filter(None, [self.verdict]), *self.other_verdicts]

    @property
    def finished(self) -> bool:
        """The step did its work. A rejection counts: trying again would give the same."""
        return self.exit_status in (EXIT_PASSED, EXIT_REJECTED)
