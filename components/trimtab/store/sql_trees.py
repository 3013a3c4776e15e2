"""Parses users' Spark SQL without Spark, which could not resolve a query before the columns have their types."""

import logging
from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sqlglot import exp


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
