"""Fingerprints JSON-like data, and makes it fit for JSON."""

import hashlib
import json
import math
from typing import Any


def digest(value: Any) -> str:
    """A fingerprint of JSON-like data. The order of keys counts: it decides the order of features."""
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()


def storable(value: Any) -> Any:
    """The same with None for NaN and infinity, which JSON cannot hold."""
    if isinstance(value, dict):
        return {key: storable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [storable(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
