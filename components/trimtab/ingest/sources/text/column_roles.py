"""What the pipeline file says of a column, as far as that decides how its text is read."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal

from trimtab.serving import folded
from trimtab.serving.kinds.column import KINDS
from trimtab.serving.spellings import SPELLINGS
from trimtab.spec.pipeline import Pipeline, Prediction, SourceSettings
from trimtab.store.query import parsed

Role = Literal["number", "category", "class", "time", "inferred", "query", "text", "unused"]
"""`query`: the SQL names it. `text`: it stays as written, for SQL that may take it for text or for predict's output."""

_TAKING_APART = (
    r"replace|regexp\w*|translate|substr\w*|split\w*|left|right|[lrb]?trim|length|startswith|endswith|contains|instr"
    r"|[ir]?like|(?:try_)?to_(?:date|timestamp\w*|unix_timestamp|number)|unix_timestamp"
)
_TAKING_TEXT = (
    rf"{_TAKING_APART}|lower|upper|[lu]case|initcap|len|\w*length|locate|strposition|find_in_set|concat\w*|dpipe|[lr]pad"
    r"|overlay|reverse|repeat|format_string|printf|string|ascii|encode|decode\w*|base64|levenshtein|soundex|mask|hash"
    r"|xxhash64|md5|sha\d?|crc32|str_to_map|from_csv|nullif"
)
# These give back one of their arguments.
_CHOOSING = (
    r"paren|coalesce|nvl2?|ifnull|if|case|greatest|least|min|max|first|last|any_value|lag|lead|arg(max|min)|window"
)
_PLAIN = re.compile(f"{SPELLINGS['number'].pattern}|{SPELLINGS['iso'].pattern}", re.IGNORECASE)
_YEAR_LAST = re.compile(r"\w{1,3}[-/. ]\w+[-/., ]+\d{4}")


@dataclass
class _Uses:
    """What a query does with columns, by their folded names."""

    named: set[str] = field(default_factory=set)
    as_text: set[str] = field(default_factory=set)
    taken_apart: set[str] = field(default_factory=set)
    aliases: dict[str, str] = field(default_factory=dict)
    selects_all: bool = True


def role_of(pipeline: SourceSettings, name: str, is_plain: bool = False) -> Role:
    """A column of plain values is `text` only where SQL takes it apart: the month 01 stays a number beside `concat`."""
    params = tuple((marker, value) for marker, value in pipeline.source.params.items() if isinstance(value, str))
    key, sql = folded(name), _uses(pipeline.source.sql or "", params)
    if key in (sql.taken_apart if is_plain else sql.as_text):
        return "text"
    features = {folded(k): f.kind and KINDS[f.kind].source_kind for k, f in (pipeline.features or {}).items()}
    tasks = {folded(one.label): one.task for one in pipeline.by_label} if isinstance(pipeline, Pipeline) else {}
    for one in (key, sql.aliases.get(key, key)):
        if one in tasks:
            return "class" if tasks[one] == "classification" else "number" if tasks[one] == "regression" else "text"
        if features.get(one) == "text":
            return "category"
        if features.get(one) in ("number", "category", "time"):
            return features[one]  # type: ignore[return-value]
    if isinstance(pipeline, Prediction):  # The columns that the model does not take are written out again.
        is_feature = key in features or (key not in sql.named and sql.selects_all and not features)
        return "inferred" if is_feature else "query" if key in sql.named else "text"
    if key == folded(pipeline.split.time or ""):
        return "time"
    if key in features or key == folded(pipeline.sample_weight or ""):
        return "inferred"
    if key in sql.named:
        return "query"
    is_feature = sql.selects_all and not features and key not in map(folded, pipeline.exclude)
    baselines = [one.baseline for one in pipeline.by_label if one.baseline]
    if is_feature or key in map(folded, baselines):
        return "inferred"
    if baseline := next((uses for text in baselines if key in (uses := _uses(text, ())).named), None):
        return "text" if key in baseline.as_text and not is_plain else "query"
    return "unused"


def is_named(pipeline: SourceSettings, name: str) -> bool:
    named = [
        *(pipeline.features or {}),
        *([*(one.label for one in pipeline.by_label), *pipeline.exclude] if isinstance(pipeline, Pipeline) else []),
    ]
    return folded(name) in {*map(folded, named), *_uses(pipeline.source.sql or "", ()).named}


@lru_cache(maxsize=8)
def _uses(sql: str, params: tuple[tuple[str, str], ...]) -> _Uses:
    """`params` are the `:name` markers that stand for text."""
    if not sql or not (tree := parsed(sql)):  # Whatever unknown SQL may name stays as it is written.
        words = {folded(word.strip("`")) for word in re.findall(r"`[^`]*`|\w+", sql)}
        return _Uses(words, words)

    def name_of(node: Any) -> str:
        """A function's name as it was typed, since sqlglot translates some."""
        if node.key in ("cast", "trycast") and node.to.is_type(*node.to.TEXT_TYPES):
            return "string"
        return str(sql[node.meta["start"] : node.meta["end"] + 1].lower() if "start" in node.meta else node.key)

    def is_wording(node: Any) -> bool:
        """Whether it is quoted text that is no plain number or ISO date."""
        text = dict(params).get(node.name) if node.key == "placeholder" else None
        text = node.name if node.is_string or node.key == "rawstring" else text
        # As text, 15/01/2024 would sort by its day. Beside a column of dates, Spark refuses it.
        is_misordered = re.fullmatch("[gl]te?|between", node.parent.key) and _YEAR_LAST.match(text or "")
        return text is not None and not _PLAIN.fullmatch(text) and not is_misordered

    def is_text(node: Any) -> bool:
        """Follows a value outwards, for as long as it is handed on unchanged."""
        if not (parent := node.parent) or (parent.key == "if" and node.arg_key == "this"):
            return False
        is_chosen, others = re.fullmatch(_CHOOSING, name_of(parent)), [*parent.iter_expressions()]
        if parent.key == "case":
            others = [branch.args["this" if node.arg_key == "this" else "true"] for branch in parent.args["ifs"]]
            others += [parent.args["default"]] * ("default" in parent.args and node.arg_key != "this")
        is_compared = re.fullmatch(r"(nullsafe)?n?eq|[gl]te?|in|between", parent.key)
        if re.fullmatch(_TAKING_TEXT, name_of(parent)) or (
            (is_chosen or is_compared) and any(map(is_wording, filter(None, others)))
        ):
            return True
        return bool(is_chosen) and is_text(parent)

    uses = _Uses(selects_all=False)
    for node in tree.walk():
        uses.selects_all |= node.key == "star" and getattr(node.parent, "key", "") != "count"
        uses.named |= {folded(node.name)} if node.key == "identifier" else set()
        if node.key == "column" and node.parent:
            uses.as_text |= {folded(node.name)} if is_text(node) else set()
            is_subject = node.arg_key == "this" or node.index == 0
            uses.taken_apart |= (
                {folded(node.name)} if is_subject and re.fullmatch(_TAKING_APART, name_of(node.parent)) else set()
            )
            uses.aliases |= {folded(node.name): folded(node.parent.alias)} if node.parent.key == "alias" else {}
    while renamed := {name for name, alias in uses.aliases.items() if alias in uses.as_text} - uses.as_text:
        uses.as_text |= renamed
    return uses
