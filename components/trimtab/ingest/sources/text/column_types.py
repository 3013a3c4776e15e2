"""Gives each text column its type, from its profile and from what the pipeline does with it.

Spark's own inference is not used, because it takes a column of numbers with one `NA` for text.

A column has a type if every value that is not missing has it, in one spelling. An ambiguous one, such as `1,234` or
`01/02/2024`, is settled by the column's other values, then by `decimal` or `dateFormat`, then by the source's spelling
of the same column if this is `source.test`, and then by the file's other columns. Failing that the run stops, unless
the column is not used. `1.234` is a decimal unless the file has semicolons or decimal commas.

A declared category or a class stays text where a number would lose something, as with `007`, or `1.1` beside `1.10`.
One pair of words such as yes and no stays text, in lower case if its case is mixed, and is 1 and 0 under `kind:
number`. In JSON, dates are rewritten as ISO text, and become times only under `kind: time` or `split.time`.
"""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from unicodedata import normalize

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from trimtab.ingest.fitting.statistics import MAX_CLASSES
from trimtab.ingest.sources.source_table import Conventions
from trimtab.ingest.sources.text.cell_profiles import Profile, summarise
from trimtab.ingest.sources.text.column_roles import Role, is_named, role_of
from trimtab.ingest.sources.text.lines import CORRUPT
from trimtab.ingest.spark.names import positional, quoted
from trimtab.ingest.spark.versions import converted_text, try_cast
from trimtab.serving import ColumnError, folded
from trimtab.serving.columns import NULL_WORDS
from trimtab.serving.spellings import RARE_NULL_WORDS, SPELLINGS, SWITCHES, standard
from trimtab.spec.pipeline import Prediction, SourceSettings

Choice = tuple[str, str]
"""A type of Spark's, and a key of `SPELLINGS` or none. A `string` with a spelling is put in its standard form."""

_TEXT = ("string", "")
_DATE_ORDERS = {"day-first": "dd/MM/yyyy", "month-first": "MM/dd/yyyy", "short-year-first": "yy/MM/dd"}


@dataclass
class Typing:
    """Finds one table's types. `survey` comes first; `typed` fills in `notes`, `spellings` and `units`."""

    pipeline: SourceSettings
    given: Mapping[str, Any]
    like: Conventions
    """Of a table from the same writer, whose text stays text here too."""
    separator: str = ""
    """Empty for JSON."""
    profiles: dict[str, Profile] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    spellings: dict[str, str] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)

    def survey(self, rows: DataFrame, kind: Column) -> Counter[str]:
        """Profiles the text columns in one pass, and counts the rows of each `kind`."""
        self._rows, counts = rows, Counter[str]()
        self.profiles = {name: Profile() for name, dtype in rows.dtypes if dtype == "string" and name != CORRUPT}
        most_words = [MAX_CLASSES * (role_of(self.pipeline, name) == "class") for name in self.profiles]
        cells = positional(rows.select(kind, *map(quoted, self.profiles)))
        for [summary] in cells.mapInArrow(partial(summarise, most_words=most_words), "summary string").collect():
            part_counts, parts = json.loads(summary)
            counts.update(part_counts)
            for profile, part in zip(self.profiles.values(), parts, strict=True):
                profile.merge(Profile(**part))
        return counts

    def is_idle(self, name: str) -> bool:
        """Whether a column has no value, and the pipeline file does not name it."""
        return not self.profiles[name].examples.keys() & {"first", "rare null word"} and not is_named(
            self.pipeline, name
        )

    def typed(self, rows: DataFrame) -> DataFrame:
        """The rows as the clean file would have given them."""
        self._rows = rows
        choices = {name: self.choose(name) for name in rows.columns if name in self.profiles}
        values = {name: self._values(name, *choice) for name, choice in choices.items()}
        values |= (times := self._by_pattern(choices))
        self.spellings = {name: spelling for name, (_, spelling) in choices.items() if spelling and name not in times}
        return rows.select(*(values.get(name, F.col(quoted(name))).alias(name) for name in rows.columns))

    def choose(self, name: str) -> Choice:
        profile, role, known = self.profiles[name], self._role(name), _of(self.like.spellings, name) or ""
        word = profile.examples.get("rare null word") or profile.examples.get("null word")
        if folded(name) in map(folded, self.like.text):
            return "string", known
        if known == "switch" and known in profile.possible:
            return "boolean", known
        if not self.separator and _is_meant_as_text(profile, role):
            return _TEXT
        if not profile.values:
            is_text = "rare null word" in profile.examples or (word and "nullvalue" in self.given)
            return _TEXT if is_text else ("double", "")
        if not profile.possible and role in ("inferred", "query", "time") and 2 * profile.like_values >= profile.values:
            why = (
                f"'{odd}' is neither" if (odd := profile.examples.get("odd")) else "they are not all written in one way"
            )
            self.notes.append(f"Column '{name}' is read as text, although it is mostly numbers or dates: {why}.")
        is_word_data = word and "nullvalue" in self.given and role in ("category", "class", "text")
        if not profile.possible or is_word_data or (role == "text" and not profile.is_plain):
            return _TEXT
        choosers = {"number": self._number, "boolean": self._boolean, "date": self._date}
        sql, spelling = choosers[SPELLINGS[profile.possible[0]].kind](name, profile, role)
        if sql != "string" and role != "unused" and "rare null word" in profile.examples:
            self.notes.append(f"In column '{name}', cells such as '{word}' count as missing.")
        # JSON's own ISO dates are text too.
        return "string" if sql in ("date", "timestamp") and not self.separator and role != "time" else sql, spelling

    def _role(self, name: str) -> Role:
        return role_of(self.pipeline, name, self.profiles[name].is_plain)

    def _number(self, name: str, profile: Profile, role: Role) -> Choice:
        examples, led = profile.examples, profile.examples.get("zero-led")
        if role in ("category", "class", "text") and (led or not profile.is_plain):
            return _TEXT
        if role in ("category", "class") and "zero-tailed" in examples and self._merges_codes(name):
            return _TEXT
        if led and profile.is_plain and role in ("inferred", "query") and "marked" not in examples:
            if self._merges_codes(name):
                self.notes.append(f"Column '{name}' is read as text, since codes such as '{led}' are not numbers.")
                return _TEXT
            if role == "inferred":
                self.notes.append(f"Column '{name}' is read as numbers. If '{led}' is a code, declare it a category.")
        unit, cells, usual = next(iter(profile.units), None), sorted(profile.units.values()), _of(self.like.units, name)
        if len(cells) > 1 or (unit and usual not in (None, unit)):
            if role == "unused":
                return _TEXT
            other = f"'{cells[1]}'" if len(cells) > 1 else f"{usual or 'bare numbers'} in the training data"
            raise ColumnError(
                f"Column '{name}' has numbers in different units: '{cells[0]}' beside {other}. Bring them to one unit, "
                "in the file or with regexp_extract in source.sql; or declare it a category in features."
            )
        if unit and role != "unused":
            self.notes.append(f"Column '{name}' is read as numbers, without the {unit} beside them.")
        self.units |= {} if unit is None else {name: unit}
        if "integer" in profile.possible:
            return "bigint", "integer"
        if not (spelling := self._decimal_spelling(name, profile, role)):
            return _TEXT
        if spelling == "point" and "number" in profile.possible:
            return "double", "number"
        return "double" if f"fraction {spelling}" in examples else "bigint", spelling

    def _decimal_spelling(self, name: str, profile: Profile, role: Role) -> str | None:
        fitting = [spelling for spelling in ("point", "comma") if spelling in profile.possible]
        marked, is_standard = profile.examples.get("marked"), "number" in profile.possible
        if len(fitting) == 1 or not marked:
            return fitting[0]
        if "decimal" in self.given:
            return "comma" if self.given["decimal"] == "," else "point"
        shown = self._shown_elsewhere(name, fitting)
        is_usual = role in ("category", "class", "text") or "point" in shown or (not shown and self.separator != ";")
        if is_standard and is_usual:
            return "point"
        if len(shown) == 1 and not (is_standard and self.separator == ","):
            return shown[0]
        if role == "unused":
            return "point" if is_standard else None
        raise ColumnError(
            f"Column '{name}' holds numbers such as '{marked}', where the mark may be a decimal one or stand between "
            'thousands. Name the file\'s decimal mark: options: {decimal: "."} or {decimal: ","}.'
        )

    def _boolean(self, name: str, profile: Profile, role: Role) -> Choice:
        words, is_categorical = {word.lower() for word in profile.words}, role in ("category", "class")
        if "boolean" in profile.possible:
            return _TEXT if is_categorical and not profile.is_plain else ("boolean", "boolean")
        if role != "number" and any(words <= {true, false} for true, false in SWITCHES.items()):
            # One pair of words is a sound category, and a label's predictions come back in them.
            return "string", "switch" if len(words) < len(profile.words) and self.given.get(
                "classcase"
            ) != "keep" else ""
        # Lone letters are other codes as well: Y, N and F may be three things.
        is_paired = all((true in words) == (false in words) for true, false in SWITCHES.items() if len(true) == 1)
        return ("boolean", "switch") if role == "number" or (is_paired and not is_categorical) else _TEXT

    def _date(self, name: str, profile: Profile, role: Role) -> Choice:
        code = "clock" not in profile.examples and profile.examples.get("short year")
        if (role == "class" and not profile.is_plain) or (role == "category" and code):
            return _TEXT
        if code and role in ("inferred", "query"):
            self.notes.append(f"Column '{name}' is read as dates. If '{code}' is a code, declare it a category.")
        orders = [spelling for spelling in profile.possible if spelling in _DATE_ORDERS]
        lead = re.search("[dMy]", str(self.given.get("dateformat") or self.given.get("timestampformat") or ""))
        named = [order for order in orders if lead and _DATE_ORDERS[order][0] == lead[0]]
        settled = profile.possible[:1] if len(orders) < 2 else named or self._shown_elsewhere(name, orders)
        if len(settled) == 1:
            return "timestamp" if "clock" in profile.examples else "date", settled[0]
        if role in ("unused", "category"):
            return _TEXT
        year = "yy" if "short year" in profile.examples else "yyyy"
        ways = " or ".join(f"{{dateFormat: {_DATE_ORDERS[order].replace('yyyy', year)}}}" for order in orders)
        raise ColumnError(
            f"Column '{name}' holds dates such as '{profile.examples['first']}', and none shows which part is the day. "
            f"Set options: {ways}."
        )

    def _shown_elsewhere(self, name: str, rivals: Sequence[str]) -> list[str]:
        """Of the rivals: the column's own in the other file, or else those that some column fits alone."""
        known = {other: "point" if one == "number" else one for other, one in self.like.spellings.items()}
        if (own := _of(known, name)) and own in rivals:
            return [own]
        fits = {other: {*rivals} & {*profile.possible} for other, profile in self.profiles.items()}
        alone = [one for other, one in fits.items() if len(one) == 1 and self._role(other) not in ("category", "class")]
        return [spelling for spelling in rivals if spelling in known.values() or {spelling} in alone]

    def _merges_codes(self, name: str) -> bool:
        """Whether different values, such as 1 and 01, are one number. 1 and 1.0 are not different."""
        text = F.regexp_replace(F.col(quoted(name)), r"\.0*$", "")
        number = F.coalesce(try_cast(text, "bigint").cast("string"), try_cast(text, "double").cast("string"))
        numbers = self._rows.where(~F.isnan(try_cast(text, "double")) & number.isNotNull())
        return bool(numbers.agg(F.count_distinct(text) > F.count_distinct(number)).collect()[0][0])

    def _values(self, name: str, sql: str, spelling: str) -> Column:
        values, examples = F.col(quoted(name)), self.profiles[name].examples
        if sql != "string" or spelling not in ("", "switch"):
            values = F.when(~values.isin(*NULL_WORDS, *RARE_NULL_WORDS * ("rare null word" in examples)), values)
            if spelling and not SPELLINGS[spelling].is_standard:
                values = converted_text(values, lambda text: standard(text, spelling))
            return values.cast(sql)
        if self.separator or spelling:
            values = F.when(~values.isin("", *NULL_WORDS * self._takes_words_as_missing(name)), values)
        return F.lower(values) if spelling else self._classes(name, values) if self._role(name) == "class" else values

    def _takes_words_as_missing(self, name: str) -> bool:
        """Among text, `NA` may be North America. That matters for a class, and is likely among other codes."""
        examples, role = self.profiles[name].examples, self._role(name)
        is_passed_on = isinstance(self.pipeline, Prediction) and role == "text" and not is_named(self.pipeline, name)
        if "nullvalue" in self.given or is_passed_on or not (word := examples.get("null word")):
            return False
        is_new = role != "unused" and folded(name) not in map(folded, self.like.text)
        is_code = word == "NA" and re.fullmatch("[A-Z]{2,5}", examples.get("odd", ""))
        if role == "class" or (is_new and is_code and not self.profiles[name].possible):
            raise ColumnError(
                f"Column '{name}' holds '{word}' beside values such as '{examples.get('first', '')}'. Set options: "
                f"{{nullValue: '{word}'}} if it means missing, or {{nullValue: ''}} if it is a value like the others."
            )
        self.notes += [f"In column '{name}', cells such as '{word}' count as missing."] * is_new
        return True

    def _classes(self, name: str, values: Column) -> Column:
        """Classes that differ only in how an accent is stored are one. Other near twins are the user's to judge."""
        words, case = sorted(self.profiles[name].words), self.given.get("classcase")
        plain = {word: normalize("NFKC", word).lower().strip().removesuffix(".") or word for word in words}
        merged = plain if case == "lower" else {word: normalize("NFC", word) for word in words}
        for key, count in Counter({merged[word]: plain[word] for word in words}.values()).most_common(1):
            if count > 1 and not case:
                twins = ", ".join(repr(word) for word in words if plain[word] == key)
                raise ColumnError(
                    f"Column '{name}' has classes that may be one: {twins}. "
                    "Set options: {classCase: lower} to merge them, or {classCase: keep} if they are different."
                )
        pairs = [F.lit(text) for pair in merged.items() if pair[0] != pair[1] for text in pair]
        return F.coalesce(F.try_element_at(F.create_map(*pairs), values), values) if pairs else values

    def _by_pattern(self, choices: Mapping[str, Choice]) -> dict[str, Column]:
        """The columns that only the user's `dateFormat` or `timestampFormat` reads, such as 20240131, as times."""
        readable = {"time": ("string", "bigint"), "inferred": ("string",)}
        texts = {
            name: F.col(quoted(name)) for name, (sql, _) in choices.items() if sql in readable.get(self._role(name), ())
        }
        tries = [
            (name, kind, F.count_if(~text.isin(*NULL_WORDS)), F.try_to_timestamp(text, F.lit(str(form))))
            for kind in ("date", "timestamp")
            if (form := self.given.get(f"{kind}format"))
            for name, text in texts.items()
        ]
        if not tries:
            return {}
        [fits] = self._rows.agg(*((count == F.count(time)) & (count > 0) for *_, count, time in tries)).collect()
        return {name: time.cast(kind) for (name, kind, _, time), fit in zip(tries, fits, strict=True) if fit}


def _of(by_name: Mapping[str, str], name: str) -> str | None:
    return by_name.get(name) or next((one for other, one in by_name.items() if folded(other) == folded(name)), None)


def _is_meant_as_text(profile: Profile, role: Role) -> bool:
    """JSON has types of its own, so a quoted number is converted only where a number is wanted."""
    if not profile.values or not profile.possible or role in ("number", "time"):
        return not profile.values
    spelling = SPELLINGS[profile.possible[0]]
    if spelling.kind != "number":
        return spelling.is_standard
    if "zero-led" in profile.examples or role in ("category", "class", "text"):
        return True
    has_null_words = profile.examples.keys() & {"empty", "null word", "rare null word"}
    return role != "inferred" and spelling.is_standard and not has_null_words
