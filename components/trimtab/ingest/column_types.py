"""Chooses each text column's type and spelling, from its profile and from what the pipeline does with it."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from trimtab.ingest.cell_profiles import Profile
from trimtab.ingest.column_roles import Role
from trimtab.serving.columns import ColumnError, folded
from trimtab.serving.spellings import SPELLINGS, SWITCHES

_DATE_ORDERS = {"day-first": "dd/MM/yyyy", "month-first": "MM/dd/yyyy", "short-year-first": "yy/MM/dd"}


@dataclass(frozen=True)
class ColumnType:
    sql: str = "string"
    spelling: str = ""
    """With `string`, the text is only put in its standard form."""


@dataclass
class Chooser:
    """Holds what the table as a whole tells of a column that could be read in two ways."""

    profiles: Mapping[str, Profile]
    roles: Mapping[str, Role]
    given: Mapping[str, Any]
    merges_codes: Callable[[str], bool]
    """Whether two values of a column, such as 1.1 and 1.10, are one number. It may read the table."""
    separator: str = ""
    known_spellings: Mapping[str, str] = field(default_factory=dict)
    """Those of another file from the same writer, by folded name."""
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.given.get("decimal", ".") not in (".", ","):
            raise ColumnError(f'options.decimal is \'{self.given["decimal"]}\'. Set it to "." or ",".')

    def choose(self, name: str) -> ColumnType:
        profile, role = self.profiles[name], self.roles[name]
        if not profile.values:
            return ColumnType() if "rare null word" in profile.examples else ColumnType("double")
        if not profile.possible:
            self._warn_of_text(name)
            return ColumnType()
        spelling, is_plain = profile.possible[0], profile.is_plain
        if role == "text" and not is_plain:
            return ColumnType()
        choosers = {"number": self._number, "boolean": self._boolean, "date": self._date}
        chosen = choosers[SPELLINGS[spelling].kind](name, is_plain)
        if chosen.sql != "string" and role != "unused" and (word := profile.examples.get("rare null word")):
            self.notes.append(f"In column '{name}', cells such as '{word}' count as missing.")
        return chosen

    def _number(self, name: str, is_plain: bool) -> ColumnType:
        profile, role = self.profiles[name], self.roles[name]
        examples, led = profile.examples, profile.examples.get("zero-led")
        if role in ("category", "class"):
            if not is_plain or led or ("zero-tailed" in examples and self.merges_codes(name)):
                return ColumnType()
        elif led and role == "text":
            return ColumnType()
        elif led and is_plain and role in ("inferred", "query") and "marked" not in examples:
            if self.merges_codes(name):
                self.notes.append(f"Column '{name}' is read as text, since codes such as '{led}' are not numbers.")
                return ColumnType()
            if role == "inferred":
                self.notes.append(f"Column '{name}' is read as numbers. If '{led}' is a code, declare it a category.")
        if len(profile.units) > 1:
            if role != "unused":
                self.notes.append(f"Column '{name}' is read as text: it mixes {' and '.join(profile.units[:2])}.")
            return ColumnType()
        if profile.units and role != "unused":
            self.notes.append(f"Column '{name}' is read as numbers, without the {profile.units[0]} beside them.")
        if "integer" in profile.possible:
            return ColumnType("bigint", "integer")
        if not (spelling := self._decimal_spelling(name)):
            return ColumnType()
        if spelling == "point" and "number" in profile.possible:
            return ColumnType("double", "number")
        return ColumnType("double" if f"fraction {spelling}" in examples else "bigint", spelling)

    def _decimal_spelling(self, name: str) -> str | None:
        profile, role = self.profiles[name], self.roles[name]
        fitting = [spelling for spelling in ("point", "comma") if spelling in profile.possible]
        marked, is_standard = profile.examples.get("marked"), "number" in profile.possible
        if len(fitting) == 1 or not marked:
            return fitting[0]
        if "decimal" in self.given:
            return "comma" if self.given["decimal"] == "," else "point"
        shown = self._shown_elsewhere(name, ("point", "comma"))
        if is_standard and (role in ("category", "class", "text") or "point" in shown):
            return "point"
        if is_standard and not shown and self.separator != ";":
            return "point"
        if len(shown) == 1 and not (is_standard and self.separator == ","):
            return shown[0]
        if role == "unused":
            return "point" if is_standard else None
        raise ColumnError(
            f"Column '{name}' holds numbers such as '{marked}', where the mark may be a decimal one or stand between "
            'thousands. Name the file\'s decimal mark: options: {decimal: "."} or {decimal: ","}.'
        )

    def _boolean(self, name: str, is_plain: bool) -> ColumnType:
        profile, is_categorical = self.profiles[name], self.roles[name] in ("category", "class")
        if "boolean" in profile.possible:
            return ColumnType() if is_categorical and not is_plain else ColumnType("boolean", "boolean")
        words = {word.lower() for word in profile.words}
        if self.roles[name] == "number":
            return ColumnType("boolean", "switch")
        if any(words <= {true, false} for true, false in SWITCHES.items()):
            # One pair of words is a sound category, and a label's predictions come back in them.
            return ColumnType("string", "switch" if len(words) < len(profile.words) else "")
        # Lone letters are other codes as well: Y, N and F may be three things.
        is_paired = all((true in words) == (false in words) for true, false in SWITCHES.items() if len(true) == 1)
        return ColumnType("boolean", "switch") if is_paired and not is_categorical else ColumnType()

    def _date(self, name: str, is_plain: bool) -> ColumnType:
        profile, role = self.profiles[name], self.roles[name]
        may_be_codes = "short year" in profile.examples and "clock" not in profile.examples
        if (role == "class" and not is_plain) or (role == "category" and may_be_codes):
            return ColumnType()
        if may_be_codes and role in ("inferred", "query"):
            example = profile.examples["short year"]
            self.notes.append(f"Column '{name}' is read as dates. If '{example}' is a code, declare it a category.")
        sql = "timestamp" if "clock" in profile.examples else "date"
        orders = [spelling for spelling in profile.possible if spelling in _DATE_ORDERS]
        if len(orders) < 2:
            return ColumnType(sql, profile.possible[0])
        pattern = self.given.get("dateformat") or self.given.get("timestampformat")
        lead = re.search("[dMy]", str(pattern or ""))
        named = [order for order in orders if lead and _DATE_ORDERS[order][0] == lead[0]]
        shown = self._shown_elsewhere(name, tuple(_DATE_ORDERS))
        if len(settled := named or shown) == 1:
            return ColumnType(sql, settled[0])
        if role in ("unused", "category"):
            return ColumnType()
        year = "yy" if "short year" in profile.examples else "yyyy"
        ways = " or ".join(f"{{dateFormat: {_DATE_ORDERS[order].replace('yyyy', year)}}}" for order in orders)
        raise ColumnError(
            f"Column '{name}' holds dates such as '{profile.examples['first']}', and none shows which part is the day. "
            f"Set options: {ways}."
        )

    def _shown_elsewhere(self, name: str, rivals: tuple[str, ...]) -> list[str]:
        """Of the rivals that fit a column: its own in the other file, or else those that some column fits alone."""
        known = {other: "point" if one == "number" else one for other, one in self.known_spellings.items()}
        possible = [spelling for spelling in rivals if spelling in self.profiles[name].possible]
        if (own := known.get(folded(name), "")) in possible:
            return [own]
        shown = set(known.values())
        for other, profile in self.profiles.items():
            fitting = [spelling for spelling in rivals if spelling in profile.possible]
            if len(fitting) == 1 and self.roles[other] not in ("category", "class"):
                shown.add(fitting[0])
        return [spelling for spelling in possible if spelling in shown]

    def _warn_of_text(self, name: str) -> None:
        profile = self.profiles[name]
        if self.roles[name] in ("inferred", "query", "time") and 2 * profile.like_values >= profile.values:
            odd = profile.examples.get("odd")
            why = f"'{odd}' is neither" if odd else "they are not all written in one way"
            self.notes.append(f"Column '{name}' is read as text, although it is mostly numbers or dates: {why}.")
