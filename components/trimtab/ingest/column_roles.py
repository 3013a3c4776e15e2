"""What the pipeline file says of a column, as far as that decides how its text is read."""

import re
from typing import Literal

from trimtab.serving.columns import folded
from trimtab.spec.pipeline import Pipeline

Role = Literal["number", "category", "class", "time", "inferred", "query", "text", "unused"]
"""`query`: the SQL names it. `text`: the SQL takes it apart as text, so it must get the text as written."""

_TEXT_FUNCTIONS = (
    r"replace|regexp_\w+|translate|substr\w*|split\w*|left|right|[lrb]?trim|lower|upper|length|startswith|endswith"
    r"|contains|instr|(?:try_)?to_(?:date|timestamp\w*|unix_timestamp|number)|unix_timestamp|nullif"
)
_TEXT_TEST = r"\s*(?:not\s+)?(?:[ir]?like\b|(?:[!=]?=|<>|in\s*\()\s*'[^\d])"


def role_of(pipeline: Pipeline, name: str) -> Role:
    key, sql = folded(name), folded(pipeline.source.sql or "")
    spelt = re.escape(key.replace("`", "``"))
    reference = rf"(?:\w+\.)?(?:`{spelt}`|(?<![\w`']){spelt}(?![\w`']))"
    if re.search(rf"\b(?:{_TEXT_FUNCTIONS})\s*\(\s*{reference}|{reference}{_TEXT_TEST}", sql):
        return "text"
    if key == folded(pipeline.label):
        return "class" if pipeline.task == "classification" else "number"
    features = {folded(other): feature.kind for other, feature in (pipeline.features or {}).items()}
    if features.get(key) in ("number", "category", "time"):
        return features[key]  # type: ignore[return-value]
    if key == folded(pipeline.split.time or ""):
        return "time"
    if key in features or key == folded(pipeline.sample_weight or ""):
        return "inferred"
    if re.search(reference, sql):
        return "query"
    is_selected = not sql or re.search(r"(?:select|distinct|[,./])\s*\*(?![/+])", sql)
    return "inferred" if is_selected and not features and key not in map(folded, pipeline.exclude) else "unused"


def is_named(pipeline: Pipeline, name: str) -> bool:
    named = [pipeline.label, *(pipeline.features or {}), *pipeline.exclude]
    return folded(name) in map(folded, named) or (not name.isdecimal() and role_of(pipeline, name) in ("query", "text"))
