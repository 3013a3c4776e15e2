"""Keeps passwords, keys and tokens out of logs, manifests and MLflow."""

import os
import re
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any

from trimtab.errors import InputError

HIDDEN = "***"

_SECRET_NAME = re.compile(
    r"secret|passw(or)?d|[._-]pwd|(?-i:^pwd)|token(?![a-z])|credential|(access|account|api|private)[._-]?key", re.I
)
# Hiding a harmless value costs little, but refusing one, such as `pad_token` or `credentials_file`, stops a run.
_CREDENTIAL_NAME = re.compile(
    r"(secret|passw(or)?d|(access|api|private|secret)[._-]?key|(^|access|api|auth|hf|hub)[._-]?token)$", re.I
)
_PASSWORD_IN_URI = re.compile(r"(://[^/:@\s]*:)(?!\d+/)\S+(@)")
_PASSWORD_FOR_ORACLE = re.compile(r"""(jdbc:oracle:\w+:[^/:@\s]+/)(?:"[^"]*"|\S+)(@)""", re.I)
# DB2 starts its properties with a colon, Teradata with a slash and commas, and MySQL may put them in brackets.
_SECRET_IN_QUERY = re.compile(
    r"((?:[?&;:][\w.-]{0,40}(?:token|secret|signature|(?:secret|access|account|api|private)[._-]?key)|[?&;]sig"
    r"|[?&;:,/(][\w.-]{0,40}(?:passw(?:or)?d|pwd)\d?)=)"
    r"""(?:\{(?:[^}\n]|\}\})*\}(?=[;\s'"]|$)|'[^'\n]*'|"[^"\n]*"|[^&;\s'"]+)""",
    re.I,
)
# Narrower than `_SECRET_NAME`: `credentials.provider` names a class, and Spark's `secretKeyRef.X` a Secret.
_HOLDS_SECRET = re.compile(
    r"(?!.*\.(secrets|secretKeyRef)\.).*"
    r"(passw(or)?d|pwd|secret|token|credentials?|(secret|account|api|private)([._-]?access)?[._-]?key)",
    re.I,
)
_FLAGS = ("true", "false")
# A feature may be a column named `token`, and `kubernetes.secrets` holds the names of Secrets.
_NAMES_ONLY = ("features", "kubernetes")
_PIPELINE_KEYS = frozenset(("name", "source", "label", "task"))
# Replacing a shorter value wherever it occurs would mangle ordinary words and numbers.
_MIN_LENGTH = 6
_REFERENCE = re.compile(r"\$\{(env:)?([A-Za-z_]\w*)\}")


def is_secret(key: str) -> bool:
    return bool(_SECRET_NAME.search(key))


def credential_keys(settings: Any) -> list[str]:
    """Returns the keys, at any depth, whose values are plainly passwords, keys or tokens, or URIs that hold one."""
    return [
        key
        for key, text in _entries(settings)
        if (_CREDENTIAL_NAME.search(key) and len(text) >= _MIN_LENGTH) or _without_uri_secrets(text) != text
    ]


def from_environment(settings: dict[str, Any], place: str, only_prefixed: bool = False) -> dict[str, Any]:
    """The settings with each `${NAME}` or `${env:NAME}` replaced. Hand them to Spark, and keep them nowhere."""

    def value_of(key: str, reference: re.Match[str]) -> str:
        if only_prefixed and not reference[1]:
            return reference[0]
        if reference[2] not in os.environ:
            raise InputError(
                f"{place}.{key} needs the environment variable {reference[2]}, which is not set. "
                "Export it or, for a pod, name the Secret that holds it in kubernetes.secrets."
            )
        return os.environ[reference[2]]

    return {
        key: _REFERENCE.sub(partial(value_of, key), value) if isinstance(value, str) else value
        for key, value in settings.items()
    }


def written_secrets(settings: dict[str, Any]) -> list[str]:
    """The keys whose value is a password or a key, or a URI with one, rather than a reference to the environment."""
    texts = {key: str(value) for key, value in settings.items() if value and str(value).lower() not in _FLAGS}
    return [
        key
        for key, text in texts.items()
        if not _REFERENCE.search(text)
        and (_HOLDS_SECRET.fullmatch(key) or (re.match(r"[\w+]+:\S", text) and _without_uri_secrets(text) != text))
    ]


def redact(value: Any, key: str = "") -> Any:
    """A copy of nested settings in which secret text is hidden."""
    if isinstance(value, dict):
        kept = _names_only(value, key)
        return {name: item if name in kept else redact(item, str(name)) for name, item in value.items()}
    if isinstance(value, list):
        return [redact(item, key) for item in value]
    if is_secret(key) and not isinstance(value, bool):
        return HIDDEN
    return _without_uri_secrets(value) if isinstance(value, str) else value


class Scrubber:
    """Hides the secrets of some settings, and those of the environment, in free text."""

    def __init__(self, *settings: Any) -> None:
        entries = _entries([*settings, dict(os.environ)])
        found = {text for key, text in entries if is_secret(key) and len(text) >= _MIN_LENGTH}
        referenced = dict(_referenced_values(list(settings)))
        found |= {text for text in referenced if len(text) >= _MIN_LENGTH}
        self._secrets = sorted(found, key=len, reverse=True)
        self._words = [text for text, is_password in referenced.items() if is_password and text not in found]

    def __call__(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, HIDDEN)
        for word in self._words:
            text = re.sub(rf"(?<!\w){re.escape(word)}(?!\w)", HIDDEN, text)
        return _without_uri_secrets(text)


def scrubbed(value: Any, scrub: Callable[[str], str], only_under: Collection[str] | None = None) -> Any:
    """A copy of JSON-like data with its texts scrubbed: all, or those at any depth below the keys `only_under`."""
    if isinstance(value, dict):
        keys = only_under or ()
        return {key: scrubbed(item, scrub, None if key in keys else only_under) for key, item in value.items()}
    if isinstance(value, list):
        return [scrubbed(item, scrub, only_under) for item in value]
    return scrub(value) if isinstance(value, str) and only_under is None else value


def _without_uri_secrets(text: str) -> str:
    text = _SECRET_IN_QUERY.sub(rf"\1{HIDDEN}", text)
    for pattern in (_PASSWORD_IN_URI, _PASSWORD_FOR_ORACLE):
        text = pattern.sub(rf"\1{HIDDEN}\2", text)
    return text


def _names_only(settings: dict[str, Any], key: str) -> tuple[str, ...]:
    """Only a whole pipeline has such sections. A view, or a builder's argument, may merely have the name of one."""
    return _NAMES_ONLY if not key and settings.keys() >= _PIPELINE_KEYS else ()


def _referenced_values(settings: Any) -> Iterator[tuple[str, bool]]:
    """What settings take from the environment, and whether a name says that it is secret."""
    for key, value in _entries(settings):
        for _, name in _REFERENCE.findall(value):
            if text := os.environ.get(name):
                yield text, is_secret(key) or is_secret(name)


def _entries(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for name, item in value.items():
            if name not in _names_only(value, key):
                yield from _entries(item, str(name))
    elif isinstance(value, list):
        for item in value:
            yield from _entries(item, key)
    else:
        yield key, str(value)
