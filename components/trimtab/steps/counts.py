"""Tells the user of counts by column."""

from collections.abc import Callable, Mapping

FILLED = "Missing values filled"


def say_counts(say: Callable[[str], None], what: str, by_column: Mapping[str, int]) -> None:
    """Says nothing where there are none."""
    if by_column:
        say(f"{what}: " + ", ".join(f"{name} {count:,}" for name, count in by_column.items()))
