"""Finds the partition folders that `source.window` rules out, without Spark and without opening a file.

Spark prunes too, but only after it has opened every file to learn the columns. The query still does the filtering,
so a condition that is not understood here costs time and never a row.

Folders that are ruled out add no columns, and a change in them does not make a run stale.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from trimtab.spec.pipeline import SourceSettings
from trimtab.spec.source import TEST
from trimtab.store.partitions import partition_values
from trimtab.store.query import parsed

if TYPE_CHECKING:
    from sqlglot import exp

_OPERATORS = {"gt": ">", "gte": ">=", "lt": "<", "lte": "<="}
_AS_DATE = re.compile(
    r"TO_DATE\((?:CAST\((.+) AS STRING\)|(.+?))(?:, 'yyyy-?MM-?dd')?\)|DATE_FORMAT\((.+), 'yyyy-?MM-?dd'\)"
    r"|CAST\((.+) AS DATE\)"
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


def in_window(names: Sequence[str], pipeline: SourceSettings, table_name: str, as_of: datetime) -> list[str]:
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


def _bounds(sql: str, name: str, times: Mapping[str, datetime]) -> Iterator[_Bound]:
    """The conditions on partition columns in the WHERE clause of the one SELECT that reads the table."""
    from sqlglot import exp

    tree = parsed(sql)
    if not tree or re.search(r"(?i)\|>|\bidentifier\b", sql):
        return
    uses = [table for table in tree.find_all(exp.Table, exp.CTE) if name in (table.name.lower(), table.alias.lower())]
    if len(uses) != 1 or uses[0].name.lower() != name or not isinstance(uses[0].parent, exp.From | exp.Join):
        return
    table, select = uses[0], uses[0].parent.parent
    if not isinstance(select, exp.Select) or not (where := select.args.get("where")):
        return
    # With these, a condition may be about other rows or columns than the table's own.
    is_filter = any(join.kind in ("SEMI", "ANTI") for join in select.find_all(exp.Join))
    if is_filter or select.find(exp.Lateral, exp.Pivot, exp.TableSample) or table.alias_column_names:
        return
    column = rf"(?i:`?{re.escape(table.alias_or_name)}`?\.)?`?(\w+)`?"
    for left, operator, right in _comparisons(where.this):
        (value, value_by_day), (marker, marker_by_day) = _without_date(left), _without_date(right)
        found = re.fullmatch(column, value) or re.fullmatch(rf"MAKE_DATE\({column}, {column}, {column}\)", value)
        if found and marker in times:
            time = _midnight(times[marker]) if marker_by_day else times[marker]
            yield _Bound(tuple(map(str.lower, found.groups())), operator, time, value_by_day or marker_by_day)


def _comparisons(condition: "exp.Expr") -> Iterator[tuple["exp.Expr", str, "exp.Expr"]]:
    """Comparisons that all hold where this condition does, each in both directions."""
    if condition.key in ("and", "paren"):
        for part in condition.iter_expressions():
            yield from _comparisons(part)
    elif condition.key == "between":
        yield from [(condition.this, ">=", condition.args["low"]), (condition.this, "<=", condition.args["high"])]
    elif operator := _OPERATORS.get(condition.key):
        mirrored = operator.translate(str.maketrans("<>", "><"))
        yield from [(condition.this, operator, condition.expression), (condition.expression, mirrored, condition.this)]


def _without_date(expression: "exp.Expr") -> tuple[str, bool]:
    """The SQL inside a conversion to a date, and whether there is one."""
    text = expression.sql(dialect="spark", comments=False)
    found = _AS_DATE.fullmatch(text)
    return (next(filter(None, found.groups())), True) if found else (text, False)


def _midnight(time: datetime) -> datetime:
    return time.astimezone(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
