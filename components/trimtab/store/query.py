"""What `source.sql` made of the source's columns. It is stored with a model, in `Encoding.query`.

A model carries an expression for each feature, and its query is never run again: a query filters rows and needs the
label, and two queries can define the same feature.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from sqlglot import exp


@dataclass(frozen=True)
class Definition:
    """Two columns with equal `text` hold the same quantity, whichever rows their queries keep."""

    text: str
    """Spark SQL over the source's columns."""
    inputs: list[str] | None = None
    """Those columns, if `text` can be computed from one row of them. None after a join, a window or an aggregate."""
    shadows: bool = False
    """The source has a column of the same name, so the name alone does not tell which of the two a table holds."""

    @classmethod
    def plain(cls, name: str) -> Self:
        """The definition of a source's own column. Spark ignores the letter case of names."""
        return cls("`" + name.lower().replace("`", "``") + "`", [name])


def either(sides: Sequence[Definition]) -> Definition:
    """Of a column whose rows come from several queries."""
    texts = dict.fromkeys(side.text for side in sides)
    return sides[0] if len(texts) == 1 else Definition(" UNION ".join(texts))


@dataclass(frozen=True)
class Query:
    sql: str = ""
    derived: dict[str, Definition] = field(default_factory=dict)
    """By name, the columns that are not simply the source's of that name."""

    def definition(self, name: str) -> Definition:
        return self.derived.get(name) or Definition.plain(name)

    def under(self, names: Mapping[str, str]) -> "Query":
        """The query for only some columns, renamed. `names` has the query's name for each new one."""
        found = {name: self.definition(own) for name, own in names.items()}
        return Query(self.sql, {name: one for name, one in found.items() if one.text != Definition.plain(name).text})

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return cls(stored["sql"], {name: Definition(**one) for name, one in stored["derived"].items()})


@dataclass(frozen=True)
class Kept:
    """What the raw held-out rows should have beside the features, so that the current model can be scored on them."""

    names: list[str] = field(default_factory=list)
    """Columns of the query's result."""
    definitions: dict[str, Definition] = field(default_factory=dict)
    """Of the current model's features."""
    logged_source: dict[str, str] | None = None
    """In their place, for a model that carries no query: the `source` settings that its run logged, with `sql`."""


@lru_cache(maxsize=8)
def parsed(sql: str) -> "exp.Expr | None":
    """The syntax tree, which callers must not change. None for SQL that sqlglot does not understand."""
    import sqlglot  # Importing it takes a fifth of a second, and most pipelines have no SQL.

    logging.getLogger("sqlglot").setLevel(logging.ERROR)
    try:
        tree = sqlglot.parse_one(sql, dialect="spark")
    except (sqlglot.errors.SqlglotError, RecursionError):
        return None
    return None if isinstance(tree, sqlglot.exp.Command) else tree
