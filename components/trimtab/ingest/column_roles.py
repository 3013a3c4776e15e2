"""What the pipeline file says of a column, as far as that decides how its text is read."""

import re
from typing import Literal

from trimtab.ingest.text_in_sql import names_used_as_text
from trimtab.serving.columns import folded
from trimtab.spec.pipeline import NO_LABEL, Pipeline

Role = Literal["number", "category", "class", "time", "inferred", "query", "text", "unused"]
"""`query`: the SQL names it. `text`: it stays as written, for SQL that may take it for text or for predict's output."""

_TAKING_APART = (
    r"replace|regexp_\w+|translate|substr\w*|split\w*|left|right|[lrb]?trim|length|startswith|endswith|contains|instr"
    r"|(?:try_)?to_(?:date|timestamp\w*|unix_timestamp|number)|unix_timestamp"
)


def role_of(pipeline: Pipeline, name: str, is_plain: bool = False) -> Role:
    """A column of plain values is `text` only where SQL takes it apart: the month 01 stays a number beside `concat`."""
    key, sql = folded(name), folded(pipeline.source.sql or "")
    spelt = re.escape(key.replace("`", "``"))
    reference = rf"(?:\w+\.)?(?:`{spelt}`|(?<![\w`']){spelt}(?![\w`']))"
    params = tuple((marker, value) for marker, value in pipeline.source.params.items() if isinstance(value, str))
    taken_apart = rf"\b(?:{_TAKING_APART})\s*\(\s*{reference}|{reference}\s*(?:not\s+)?[ir]?like\b"
    if key in names_used_as_text(sql, params) and (not is_plain or re.search(taken_apart, sql)):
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
    if is_selected and not features and key not in map(folded, pipeline.exclude):
        return "inferred"
    baseline = folded(pipeline.baseline or "")
    if key == baseline:
        return "inferred"
    if re.search(reference, baseline):
        return "text" if key in names_used_as_text(baseline) and not is_plain else "query"
    return "text" if pipeline.label == NO_LABEL else "unused"


def is_named(pipeline: Pipeline, name: str) -> bool:
    named = [pipeline.label, *(pipeline.features or {}), *pipeline.exclude]
    is_in_sql = bool(pipeline.source.sql) and not name.isdecimal() and role_of(pipeline, name) in ("query", "text")
    return folded(name) in map(folded, named) or is_in_sql
