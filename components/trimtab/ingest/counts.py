"""Tells the user of counts by column, and of the version of a table."""

from collections.abc import Callable, Mapping

FILLED = "Missing values filled"


def say_counts(say: Callable[[str], None], what: str, by_column: Mapping[str, int]) -> None:
    """Says nothing where there are none."""
    if by_column:
        say(f"{what}: " + ", ".join(f"{name} {count:,}" for name, count in by_column.items()))


def version_in_words(place: str, read: Mapping[str, str]) -> str:
    """`read` has the `format` and `version` of the table at that place in the pipeline file."""
    return f"{place}: {read['format'].title()} table, version {read['version']}"
