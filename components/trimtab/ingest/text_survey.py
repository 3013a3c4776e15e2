"""One pass over a table of text: what each column could be, and how many rows are no data. Then the typed table."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from trimtab.ingest.cell_profiles import Profile
from trimtab.ingest.column_types import ColumnType
from trimtab.ingest.names import positional, quoted
from trimtab.serving.columns import NULL_WORDS
from trimtab.serving.spellings import RARE_NULL_WORDS, SPELLINGS, standard

DATA, MAYBE_TOTAL = "data", "total rows"


@dataclass
class Survey:
    counts: Counter[str]
    """Rows by their kind."""
    profiles: dict[str, Profile]
    total_profiles: dict[str, Profile]
    """Of the rows that may be totals."""


def survey(rows: DataFrame, names: Sequence[str], kind: Column, given: Mapping[str, object]) -> Survey:
    """Profiles the columns `names` in the rows whose `kind` is `DATA`. Only summaries reach the driver."""
    words, rare_words, width = null_words(given), "nullvalue" not in given, len(names)

    def summarise(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        counts, profiles = Counter[str](), {name: [Profile() for _ in range(width)] for name in (DATA, MAYBE_TOTAL)}
        for batch in batches:
            for name, count in zip(*(part.to_pylist() for part in pc.value_counts(batch[0]).flatten()), strict=True):
                counts[name] += count
                part = batch if count == batch.num_rows else batch.filter(pc.equal(batch[0], name))
                for profile, cells in zip(profiles.get(name, ()), part.columns[1:], strict=False):
                    profile.add(cells, words, rare_words)
        summary = [counts, *([asdict(profile) for profile in group] for group in profiles.values())]
        yield pa.record_batch([[json.dumps(summary)]], ["summary"])

    found = Survey(Counter(), {name: Profile() for name in names}, {name: Profile() for name in names})
    for [summary] in (
        positional(rows.select(kind, *map(quoted, names))).mapInArrow(summarise, "summary string").collect()
    ):
        counts, *groups = json.loads(summary)
        found.counts.update(counts)
        for merged, group in zip((found.profiles, found.total_profiles), groups, strict=True):
            for profile, part in zip(merged.values(), group, strict=True):
                profile.merge(Profile(**part))
    return found


def null_words(given: Mapping[str, object]) -> Sequence[str]:
    return ("",) if "nullvalue" in given else NULL_WORDS


def typed(name: str, chosen: ColumnType, profile: Profile, words: Sequence[str]) -> Column:
    """The column as the clean file would have given it."""
    values = F.col(quoted(name))
    has_rare_words = "rare null word" in profile.examples and chosen.sql != "string"
    values = F.when(~values.isin(*words, *RARE_NULL_WORDS * has_rare_words), values)
    if chosen == ColumnType("string", "switch"):
        return F.lower(values)
    return _standard(values, chosen.spelling).cast(chosen.sql)


def as_number(name: str, spelling: str) -> Column:
    """Null where the text is no number."""
    number = _standard(F.col(quoted(name)), spelling).try_cast("double")
    return F.when(~F.isnan(number), number)


def _standard(values: Column, spelling: str) -> Column:
    def convert(text: pa.Array) -> pa.Array:
        return standard(text, spelling)

    if not spelling or SPELLINGS[spelling].is_standard:
        return values
    converted: Column = F.arrow_udf(convert, T.StringType())(values)  # type: ignore[attr-defined]
    return converted


def merges_codes(rows: DataFrame, name: str) -> bool:
    """Whether different values, such as 1 and 01, are one number. 1 and 1.0 are not different."""
    text = F.regexp_replace(F.col(quoted(name)), r"\.0*$", "")
    number = F.coalesce(text.try_cast("bigint").cast("string"), text.try_cast("double").cast("string"))
    distinct = rows.where(~F.isnan(text.try_cast("double")) & number.isNotNull())
    [(as_text, as_numbers)] = distinct.agg(F.count_distinct(text), F.count_distinct(number)).collect()
    return bool(as_text > as_numbers)
