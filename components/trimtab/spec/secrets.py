"""Keeps passwords, keys and tokens out of logs, manifests and MLflow."""

import os
import re
from collections.abc import Iterator
from typing import Any

HIDDEN = "***"

_SECRET_NAME = re.compile(
    r"secret|passw(or)?d|[._-]pwd|(?-i:^pwd)|token(?![a-z])|credential|(access|account|api|private)[._-]?key", re.I
)
_PASSWORD_IN_URI = re.compile(r"(://[^/:@\s]*:)(?!\d+/)\S+(@)")
_SECRET_IN_QUERY = re.compile(r"([?&;](?:password|pwd|token|secret|sig|signature)=)[^&;\s'\"]+", re.I)
# A feature may be a column named `token`, and `kubernetes.secrets` holds the names of Secrets.
_NAMES_ONLY = ("features", "kubernetes")
# Replacing a shorter value wherever it occurs would mangle ordinary words and numbers.
_MIN_LENGTH = 6


def is_secret(key: str) -> bool:
    return bool(_SECRET_NAME.search(key))


def redact(value: Any, key: str = "") -> Any:
    """A copy of nested settings in which secret text is hidden."""
    if isinstance(value, dict) and key in _NAMES_ONLY:
        return value
    if isinstance(value, dict):
        return {name: redact(item, str(name)) for name, item in value.items()}
    if isinstance(value, list):
        return [redact(item, key) for item in value]
    if is_secret(key) and not isinstance(value, bool):
        return HIDDEN
    return _without_uri_secrets(value) if isinstance(value, str) else value


class Scrubber:
    """Hides the secrets of some settings, and those of the environment, in free text."""

    def __init__(self, *settings: Any) -> None:
        found = {text for text in _secret_values([*settings, dict(os.environ)], "") if len(text) >= _MIN_LENGTH}
        self._secrets = sorted(found, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, HIDDEN)
        return _without_uri_secrets(text)


def _without_uri_secrets(text: str) -> str:
    return _SECRET_IN_QUERY.sub(rf"\1{HIDDEN}", _PASSWORD_IN_URI.sub(rf"\1{HIDDEN}\2", text))


def _secret_values(value: Any, key: str) -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            if name not in _NAMES_ONLY:
                yield from _secret_values(item, str(name))
    elif isinstance(value, list):
        for item in value:
            yield from _secret_values(item, key)
    elif is_secret(key):
        yield str(value)
