"""Decides which columns are free text, and gives each its tokenizer if it has one."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from trimtab.ingest.fitting.identifiers import names_a_code
from trimtab.ingest.selection import Selected
from trimtab.ingest.spark.names import at
from trimtab.serving import Column, Encoding, TokensColumn, folded
from trimtab.serving.terms import UNSPACED
from trimtab.spec.pipeline import Pipeline
from trimtab.store.tokenizer_files import read_tokenizer

# A word stands between spaces, so a path or a UUID has none. With digits it is in lower case, unlike most codes.
_WORD = r"(?U)(?<!\S)\p{P}*+(?:\p{L}[\p{L}\p{M}'\u2019-]++|\p{Ll}[\p{L}\p{N}_]++)\p{P}*+(?!\S)"
_UNSPACED_LETTER = f"[{UNSPACED.replace('{', '{Is')}]"
_JUDGED_CHARACTERS, _LEAST_WORDS, _LEAST_UNSPACED_LETTERS, _LEAST_WORDY_SHARE = 300, 3, 8, 1 / 3
_VARIED = ((20, 0.5), (100, 0.05), (10_000, 0))
"""Each is enough: at least so many different values, which are at least that share of all values."""


def with_tokenizers(
    selected: Sequence[Selected], pipeline: Pipeline, earlier: Encoding | None = None
) -> list[Selected]:
    """Reads each `tokenizer`. Text of `earlier`, the encoding of a warm start, keeps its kind and its tokenizer."""
    known = {feature.name: feature for feature in earlier.features} if earlier else {}
    return [_with_tokenizer(column, pipeline, known.get(column.name)) for column in selected]


def _with_tokenizer(column: Selected, pipeline: Pipeline, old: Column | None) -> Selected:
    if column.settings.tokenizer:
        column = replace(column, kind="tokens", tokenizer=read_tokenizer(pipeline, column.name))
    elif old and old.source_kind == "text" and (column.kind == "text" or _is_undeclared(column)):
        column = replace(column, kind=old.kind, tokenizer=old.tokenizer if isinstance(old, TokensColumn) else "")
    if column.kind == "tokens" and isinstance(old, TokensColumn) and not column.settings.length:
        column = replace(column, settings=column.settings.model_copy(update={"length": old.shape[0]}))
    return column


def with_free_text(
    rows: DataFrame, selected: Sequence[Selected], pipeline: Pipeline, say: Callable[[str], None]
) -> list[Selected]:
    """A column that would be a category becomes text if it has many different values, and many of those are phrases.

    One that is named like an id or a code, or is `split.group` or `split.time`, never does.
    `rows` have positional names. Only counts reach the driver, and they do not depend on partitioning.
    """
    keys = {folded(name or "") for name in (pipeline.split.group, pipeline.split.time)}
    open_ones = [c for c in selected if _is_undeclared(c) and not names_a_code(c.name) and folded(c.name) not in keys]
    if not open_ones:
        return list(selected)
    cells = rows.select(F.posexplode(F.array(*(at(column.index) for column in open_ones))).alias("place", "value"))
    start = F.substring("value", 1, _JUDGED_CHARACTERS).alias("start")
    different = cells.dropna().groupBy("place", F.xxhash64("value"), start).count()
    is_wordy = F.regexp_count("start", F.lit(_WORD)) >= _LEAST_WORDS
    is_wordy |= F.regexp_count("start", F.lit(_UNSPACED_LETTER)) >= _LEAST_UNSPACED_LETTERS
    found = different.groupBy("place").agg(F.sum("count"), F.count("*"), F.count_if(is_wordy)).collect()
    texts = [open_ones[place].name for place, *counts in sorted(found) if _is_free_text(*counts)]
    for name in texts:
        say(f"Column '{name}' holds free text, so it is fed as its words. Otherwise, give it kind: category.")
    return [replace(column, kind="text") if column.name in texts else column for column in selected]


def _is_free_text(values: int, different: int, wordy: int) -> bool:
    is_varied = any(different >= max(least, share * values) for least, share in _VARIED)
    return is_varied and wordy >= _LEAST_WORDY_SHARE * different


def _is_undeclared(column: Selected) -> bool:
    settings = column.settings
    is_declared = settings.kind or settings.vocabulary or settings.max_values or settings.hash_buckets is not None
    return (column.kind, column.value_type) == ("category", "text") and not is_declared
