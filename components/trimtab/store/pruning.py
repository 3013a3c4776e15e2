"""Finds the partition folders that `source.window` rules out, without Spark and without opening a file.

Spark prunes too, but only after it has opened every file to learn the columns. The query still does the filtering,
so a condition that is not understood here costs time and never a row.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from trimtab.spec.pipeline import Pipeline
from trimtab.spec.source import TEST
from trimtab.store.partitions import partition_values

_TOKEN = re.compile(
    r"--[^\n]*|/\*.*?\*/|'(?:\\.|[^'\\])*'|\"(?:\\.|[^\"\\])*\"|`[^`]*`|:?\w+|<=>|[<>!]=|<>|\|[>|]|\S", re.S
)
_CLAUSES = {"select", "union", "except", "intersect", "minus", "group", "having", "window", "qualify", "order"}
_CLAUSES |= {"sort", "cluster", "distribute", "limit", "offset", ";"}
# With these, a condition that follows a table may be about other rows or columns than its own.
_UNCLEAR = {"semi", "anti", "lateral", "pivot", "unpivot", "tablesample", "|>", "case", "or"}
_AS_DATE = (
    r"(?:to_date|date) \( (.+?)(?: , 'yyyy-?MM-?dd')? \)",
    r"date_format \( (.+) , 'yyyy-?MM-?dd' \)",
    r"cast \( (.+) as date \)",
)


@dataclass(frozen=True)
class _Bound:
    columns: tuple[str, ...]
    """One partition column, or those of the year, the month and the day."""
    operator: str
    time: datetime
    by_day: bool

    def rules_out(self, values: Mapping[str, str], slack: timedelta) -> bool:
        try:
            if len(self.columns) == 1:
                time = datetime.fromisoformat(values[self.columns[0]])
            else:
                year, month, day = (int(values[name]) for name in self.columns)
                time = datetime(year, month, day)
        except (KeyError, ValueError):
            return False
        time = time if time.tzinfo else time.replace(tzinfo=UTC)
        if self.operator.startswith(">"):
            return time + slack < self.time
        time = (_midnight(time) if self.by_day else time) - slack
        return time >= self.time if self.operator == "<" else time > self.time


def in_window(names: Sequence[str], pipeline: Pipeline, table_name: str, as_of: datetime) -> list[str]:
    """Of a table's relative file paths, those that may have rows in the window. At least one, for its columns."""
    source = pipeline.source
    options = source.tables()[table_name].reader_options()
    if not source.window or not source.sql or "recursivefilelookup" in options:
        return list(names)
    given = source.sql_parameters(as_of)
    times = {f":{name}": given[name].astimezone(UTC) for name in ("start", "end")}
    bounds = list(_bounds(source.sql, "source" if table_name == TEST else table_name.lower(), times))
    # In another zone, a folder's date starts at another moment, and a parameter may fall on another date.
    zones = [pipeline.spark.conf.get("spark.sql.session.timeZone", "UTC"), options.get("timezone", "UTC")]
    slack = timedelta(days=0 if zones == ["UTC", "UTC"] else 2)

    def is_out(name: str) -> bool:
        values = {key.lower(): value for key, value in partition_values(name).items()}
        return any(bound.rules_out(values, slack) for bound in bounds)

    if not (outside := set(filter(is_out, names))):
        return list(names)
    # As Spark does, this passes over text files that lie beside the partition folders.
    inside = [name for name in names if name not in outside and (name.endswith(".parquet") or partition_values(name))]
    return inside or [max(outside)]


def _bounds(sql: str, table: str, times: Mapping[str, datetime]) -> Iterator[_Bound]:
    """From the WHERE clause of the one SELECT that reads the table."""
    tokens = [t if t[0] in "'\":" else t.lower() for t in _TOKEN.findall(sql) if not t.startswith(("--", "/*"))]
    tokens = [t.strip("`") if re.fullmatch(r"`\w+`", t) and t.strip("`") not in _CLAUSES else t for t in tokens]
    uses = [at for at, token in enumerate(tokens) if token == table and tokens[at + 1 : at + 2] != ["."]]
    if len(uses) != 1 or tokens[uses[0] - 1] not in ("from", "join") or {"semi", "anti", "identifier"} & {*tokens}:
        return
    scope = []
    for part in _grouped(tokens[uses[0] + 1 :]):
        if part in _CLAUSES:
            break
        scope.append(part)
    if "where" not in scope:
        return
    alias, after_alias = [*scope[scope[0] == "as" :], ""][:2]
    if _UNCLEAR & {*scope} or (alias != "where" and after_alias.startswith("(") and alias not in ("using", "on")):
        return
    column = rf"(?:(?:{re.escape(table)}|{re.escape(alias)}) \. )?(\w+)"
    for left, operator, right in _comparisons(scope[scope.index("where") + 1 :]):
        (value, value_by_day), (marker, marker_by_day) = _without_date(left), _without_date(right)
        found = re.fullmatch(column, value) or re.fullmatch(rf"make_date \( {column} , {column} , {column} \)", value)
        if found and marker in times:
            time = _midnight(times[marker]) if marker_by_day else times[marker]
            yield _Bound(found.groups(), operator, time, value_by_day or marker_by_day)


def _grouped(tokens: Sequence[str]) -> list[str]:
    """With all that stands in brackets as one part, up to the bracket that closes this level."""
    parts: list[str] = []
    depth = 0
    for token in tokens:
        if token == ")" and not depth:
            break
        if depth:
            parts[-1] += f" {token}"
        else:
            parts.append(token)
        depth += (token == "(") - (token == ")")
    return parts


def _comparisons(parts: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    """Comparisons that all hold where this condition does, each in both directions."""
    if _UNCLEAR & {*parts} or "select" in parts:
        return
    conjuncts: list[list[str]] = [[]]
    for part in parts:
        if part == "and" and conjuncts[-1].count("between") == conjuncts[-1].count("and"):
            conjuncts.append([])
        else:
            conjuncts[-1].append(part)
    for conjunct in conjuncts:
        if len(conjunct) == 1 and conjunct[0].startswith("("):
            yield from _comparisons(_grouped(_TOKEN.findall(conjunct[0])[1:]))
        elif found := re.fullmatch(r"(.+) between (.+) and (.+)", " ".join(conjunct)):
            yield from [(found[1], ">=", found[2]), (found[1], "<=", found[3])]
        elif found := re.fullmatch(r"(.+) ([<>]=?) (.+)", " ".join(conjunct)):
            mirrored = found[2].translate(str.maketrans("<>", "><"))
            yield from [(found[1], found[2], found[3]), (found[3], mirrored, found[1])]


def _without_date(expression: str) -> tuple[str, bool]:
    """What is inside a conversion to a date, and whether there is one."""
    for pattern in _AS_DATE:
        if found := re.fullmatch(pattern, expression):
            return re.sub(r"^cast \( (.+) as string \)$", r"\1", found[1]), True
    return expression, False


def _midnight(time: datetime) -> datetime:
    return time.astimezone(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
