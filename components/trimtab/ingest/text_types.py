"""Gives the text columns of a CSV or JSON table their types."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from trimtab.ingest import text_survey
from trimtab.ingest.cell_profiles import Profile
from trimtab.ingest.column_roles import role_of
from trimtab.ingest.column_types import Chooser, ColumnType
from trimtab.ingest.names import quoted
from trimtab.ingest.source_table import Conventions
from trimtab.serving.columns import folded
from trimtab.spec.pipeline import Pipeline


@dataclass(frozen=True)
class Typing:
    pipeline: Pipeline
    given: Mapping[str, Any]
    like: Conventions
    """Of a table from the same writer, whose text stays text here too."""
    separator: str = ""

    def choose(self, rows: DataFrame, profiles: Mapping[str, Profile]) -> tuple[dict[str, ColumnType], list[str]]:
        """Each profiled column's type, and what the user should know of them."""
        known = {folded(name): spelling for name, spelling in self.like.spellings.items()}
        text = set(map(folded, self.like.text))
        roles = {name: role_of(self.pipeline, name, profile.is_plain) for name, profile in profiles.items()}
        chooser = Chooser(profiles, roles, self.given, partial(text_survey.merges_codes, rows), self.separator, known)

        def choose(name: str) -> ColumnType:
            spelling = known.get(folded(name), "")
            if folded(name) in text:
                return ColumnType("string", spelling)
            if spelling == "switch" and spelling in profiles[name].possible:
                return ColumnType("boolean", spelling)
            return chooser.choose(name)

        return {name: choose(name) for name in profiles}, chooser.notes

    def by_pattern(self, rows: DataFrame, types: Mapping[str, ColumnType]) -> dict[str, Column]:
        """The columns that only the user's `dateFormat` or `timestampFormat` reads, such as 20240131, as times."""
        patterns = {
            kind: str(self.given[f"{kind}format"]) for kind in ("date", "timestamp") if f"{kind}format" in self.given
        }
        readable = {"time": ("string", "bigint"), "inferred": ("string",)}
        names = [name for name, chosen in types.items() if chosen.sql in readable.get(role_of(self.pipeline, name), ())]
        words, tries = text_survey.null_words(self.given), []
        for name in names:
            text = F.when(~F.col(quoted(name)).isin(*words), F.col(quoted(name)))
            tries += [(name, kind, text, F.try_to_timestamp(text, F.lit(form))) for kind, form in patterns.items()]
        if not tries:
            return {}
        [fits] = rows.agg(
            *((F.count(text) == F.count(time)) & (F.count(text) > 0) for *_, text, time in tries)
        ).collect()
        return {name: time.cast(kind) for (name, kind, _, time), fit in zip(tries, fits, strict=True) if fit}
