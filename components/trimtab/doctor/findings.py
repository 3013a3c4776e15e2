"""The checks of `trimtab doctor`. Each module's `run` is called in a process of its own, and gives `findings`."""

import importlib.metadata
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from packaging.requirements import Requirement

from trimtab.runs.context import Outcome
from trimtab.runs.results import Verdict


@dataclass(frozen=True)
class DeviceRequest:
    gpu: int | None
    """The GPU to test. None looks at the build, and tests the CPU where there is no GPU."""
    tests_device: bool
    is_quick: bool
    say: Callable[[str], None]


def sound(name: str, message: str, **details: Any) -> Verdict:
    return Verdict(name=name, passed=True, message=message, details={"cause": None, "remedy": "", **details})


def unsound(name: str, cause: str, message: str, remedy: str, passed: bool | None = False, **details: Any) -> Verdict:
    """`passed=None` is a warning."""
    return Verdict(name=name, passed=passed, message=message, details={"cause": cause, "remedy": remedy, **details})


def findings(*verdicts: Verdict, **more: Any) -> Outcome:
    return Outcome({"checks": [verdict.model_dump() for verdict in verdicts], **more})


def unmet_requirement(extra: str) -> str:
    """An installed package whose version that extra of Trimtab's does not allow; empty if there is none."""
    with suppress(importlib.metadata.PackageNotFoundError):
        for needed in map(Requirement, importlib.metadata.requires("trimtab") or []):
            if needed.marker and needed.marker.evaluate({"extra": extra}):
                found = importlib.metadata.version(needed.name)
                if not needed.specifier.contains(found, prereleases=True):
                    return f"{needed.name} is {found}, and Trimtab needs {needed.specifier}."
    return ""
