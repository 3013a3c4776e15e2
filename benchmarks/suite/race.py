"""What a benchmark is made of. The peers' environments import this module too."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Turn:
    """One timed piece of work. Its speed is `rows / seconds`."""

    rows: int
    seconds: float
    digest: str = ""
    """Of the rows that were delivered, from `suite.digest`. A contender gives one in some turn, usually its first."""
    figures: Mapping[str, float] = field(default_factory=dict)
    """Reported beside the speed, such as `accuracy`, `tracing_seconds` and `step_seconds`."""


@dataclass(frozen=True)
class Contender:
    name: str
    turns: Callable[..., Iterator[Turn]]
    """A generator function at a module's top level. It runs in a process of its own, and yields a turn on request.

    The first turn is the warm-up, which is reported apart. Between turns it must leave the cores idle.
    """
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """For `turns`. They travel as JSON, with a path as text."""
    environment: Literal["main", "petastorm", "mosaic"] = "main"
    cores: int = 2
    """The process, and all that it starts, may use the first so many of the benchmark's cores."""
    variables: Mapping[str, str] = field(default_factory=dict)
    """Added to the process's environment."""
    process: str = ""
    """Contenders that agree in this name and in the three fields above share a process, from race to race."""
    is_frozen_between_turns: bool = False
    """For one whose idle threads poll, which would slow the others."""
    most_turns: int | None = None
    """For one that is too slow to take all of the race's turns."""
    deadline_seconds: float = 600
    """For each turn. One that misses it is stopped and reported, and the race goes on without it."""


@dataclass(frozen=True)
class Target:
    """The median speed of the contender `ours`, as a multiple of that of the fastest of `peers`."""

    work: str
    beside: str
    ours: str
    peers: Sequence[str]
    ratio: float | None
    """None for a ratio that is only reported."""
    least: float = 0
    """The benchmark fails below this ratio."""


@dataclass(frozen=True)
class Race:
    """Contenders that take turns on the same rows."""

    contenders: Sequence[Contender]
    targets: Sequence[Target]
    turns: int = 5
    """After the warm-up."""
    digest: str = ""
    """Of the rows that all must deliver. Without it they must agree with each other."""
