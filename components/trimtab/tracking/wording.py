"""Numbers as people read them, and users' text as nothing but text."""

import math
import re
from collections.abc import Sequence

_UNSEEN = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_BY_BACKSLASH = r"[\\`*\[\]#|~]|(?<![a-z0-9])_|_(?![a-z0-9])"
# Tags and entities, and what MLflow would turn into an emoji, a link or a mention. A backslash stops none of them.
_BY_ENTITY = r"[<>&@]|:(?=\S*:|//)|(?<=www)\."
_MARKUP = re.compile(f"(?P<entity>{_BY_ENTITY})|{_BY_BACKSLASH}", re.I)


def number(value: float | None, sign: str = "") -> str:
    """`sign` is `+` for a difference."""
    if value is None or not math.isfinite(value):
        return "-"
    return f"{value:{sign},.0f}" if 1000 <= abs(value) < 1e9 else f"{value:{sign}#.4g}"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def metric_name(key: str) -> str:
    short = ("rmse", "mae", "pr", "auc", "f1", "psi", "ndcg")
    words = (word.upper() if word in short else word for word in key.split("_"))
    return " ".join(words).replace("PR AUC", "PR-AUC")


def listed(items: Sequence[str], conjunction: str = "and") -> str:
    return f" {conjunction} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def visible(text: str) -> str:
    """Control characters, and those that reverse the text after them, spelled out."""
    return _UNSEEN.sub(lambda found: ascii(found[0])[1:-1], text)


def as_markdown(text: str) -> str:
    """One line of a description in MLflow, which shows `text` as it is."""

    def escaped(found: re.Match[str]) -> str:
        return f"&#{ord(found[0])};" if found["entity"] else f"\\{found[0]}"

    return _MARKUP.sub(escaped, visible(" ".join(text.split())))
