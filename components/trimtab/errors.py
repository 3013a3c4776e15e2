"""Errors that users see, and the exit status of each."""

import difflib
import re
from collections.abc import Iterable

EXIT_PASSED = 0
EXIT_FAILED = 1
EXIT_BAD_INPUT = 2
EXIT_REJECTED = 3


class TrimtabError(Exception):
    """An error whose message is all that the user needs: it is shown without a traceback."""

    exit_status = EXIT_FAILED


class InputError(TrimtabError):
    """The pipeline file, the data or the environment is wrong. A retry cannot help."""

    exit_status = EXIT_BAD_INPUT


class StepFailed(TrimtabError):
    """Something unexpected stopped a step. A retry may help."""


class Rejected(TrimtabError):
    """A check rejected the run whose model was asked for."""

    exit_status = EXIT_REJECTED


def error_for(exit_status: int, message: str) -> TrimtabError:
    """Rebuilds an error that another process recorded."""
    return InputError(message) if exit_status == EXIT_BAD_INPUT else StepFailed(message)


def describe(error: BaseException) -> str:
    return str(error) if isinstance(error, TrimtabError) else f"{type(error).__name__}: {error}"


def suggest(name: str, known: Iterable[str]) -> str:
    """The way out of a misspelling: the nearest known name, or else the known names."""
    names = list(known)
    by_lower = {candidate.lower(): candidate for candidate in names}
    if nearest := difflib.get_close_matches(name.lower(), by_lower, n=1):
        return f"Did you mean '{by_lower[nearest[0]]}'?"
    more = f", and {len(names) - 30} more" if len(names) > 30 else ""
    return f"Use one of: {', '.join(names[:30])}{more}."


def brief(error: BaseException, most: int = 400) -> str:
    """One line to go inside a sentence, without the terminal codes that Keras puts in its errors."""
    return " ".join(re.sub(r"\x1b\[\d+m", "", describe(error)).split())[:most].rstrip(".")
