"""Reads from a query's text how its columns follow from the source's, for Spark Connect, which shows no plan."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.qualify import qualify
from sqlglot.optimizer.scope import Scope, build_scope

from trimtab.ingest.spark.names import quoted
from trimtab.store.json_values import digest
from trimtab.store.query import Definition, either, parsed

_OF_OTHER_ROWS = (exp.AggFunc, exp.Window, exp.Query, exp.UDTF, exp.Explode)


def definitions_in(
    sql: str, values: Mapping[str, Any], tables: Mapping[str, Sequence[str]], names: Sequence[str]
) -> list[Definition]:
    """One for each of the result's `names`. `tables` has the columns of each view, and `values` those of parameters.

    A query that cannot be followed defines each column by all of its text, so that any change to it counts.
    """
    if tree := parsed(sql):
        schema: dict[str, object] = {name: dict.fromkeys(columns, "unknown") for name, columns in tables.items()}
        bound = exp.replace_placeholders(tree.copy(), **values)
        try:
            scope = build_scope(_qualified(bound, schema))
            if scope and len(_selected(scope)) == len(names):
                return [_definition(scope, index) for index in _places(_selected(scope), names)]
        except (SqlglotError, KeyError, ValueError, IndexError, RecursionError):
            pass
    query = digest([sql, repr(sorted(values.items()))])[:16]
    return [Definition(f"query_{query}.{quoted(name)}") for name in names]


def _qualified(tree: exp.Expr, schema: dict[str, object]) -> exp.Expr:
    """sqlglot makes a COALESCE of a USING column, where Spark takes the left side's unless that may be missing."""
    is_by_position = tree.find(exp.SetOperation) or any(alias.columns for alias in tree.find_all(exp.TableAlias))
    if is_by_position and tree.find(exp.Star) and any(j.args.get("using") or j.method for j in tree.find_all(exp.Join)):
        raise ValueError("Spark puts a join's keys first, and sqlglot does not.")
    for written in tree.find_all(exp.Coalesce):
        written.meta["is_written"] = True
    tree = qualify(tree, dialect="spark", schema=schema)
    for made in [one for one in tree.find_all(exp.Coalesce) if "is_written" not in one.meta]:
        joins = made.parent_select.args.get("joins", ()) if made.parent_select else ()
        if not any(join.side in ("RIGHT", "FULL") for join in joins):
            made.replace(made.this)
    return tree


def _places(selected: list[str], names: Sequence[str]) -> list[int]:
    """By name, since the two may order a star's columns differently. Only expressions with no name go in order."""
    wanted = [name.lower() for name in names]
    if len(set(wanted)) < len(wanted):
        raise ValueError("Two columns have one name.")
    unnamed = [index for index, name in enumerate(selected) if name not in wanted]
    return [selected.index(name) if name in selected else unnamed.pop(0) for name in wanted]


def _selected(scope: Scope) -> list[str]:
    if not isinstance(scope.expression, exp.Query) or scope.expression.is_star:
        raise ValueError("Its columns are not spelled out.")
    return scope.outer_columns or scope.expression.named_selects


def _definition(scope: Scope, index: int) -> Definition:
    query = scope.expression
    if isinstance(query, exp.SetOperation):
        return either([_definition(side, index) for side in scope.set_operation_scopes])
    if not isinstance(query, exp.Select):
        raise ValueError("It is no plain query.")
    expression, used = query.selects[index].unalias(), list[Definition]()
    if isinstance(expression, exp.Column):
        return _of_column(scope, expression)

    def substituted(node: exp.Expr) -> exp.Expr:
        if not isinstance(node, exp.Column) or node.table not in scope.sources:
            return node
        used.append(one := _of_column(scope, node))
        return exp.var(one.text if one == Definition.plain(node.name) else f"({one.text})")

    windows = query.args.get("windows") or () if expression.find(exp.Window) else ()
    text = " WINDOW ".join(one.transform(substituted).sql("spark") for one in (expression, *windows))
    if expression.find(*_OF_OTHER_ROWS) or any(one.inputs is None for one in used):
        return Definition(text)
    return Definition(text, sorted({name for one in used for name in one.inputs or []}))


def _of_column(scope: Scope, column: exp.Column) -> Definition:
    origin = scope.sources[column.table]
    if isinstance(origin, exp.Table):
        found = Definition.plain(column.name)
        found = found if origin.name == "source" else Definition(f"{origin.name}.{found.text}")
    elif isinstance(origin.expression, exp.Query):
        found = _definition(origin, _selected(origin).index(column.name))
    else:
        return Definition(f"{origin.expression.sql('spark')}.{quoted(column.name)}")
    with_source_rows = [name for name, (_, one) in scope.selected_sources.items() if _has_source_rows(one)]
    return Definition(f"joined({found.text})") if column.table in with_source_rows[1:] else found


def _has_source_rows(origin: exp.Table | Scope) -> bool:
    if isinstance(origin, exp.Table):
        return origin.name == "source"
    inner = [*origin.set_operation_scopes[:1], *(one for _, one in origin.selected_sources.values())]
    return not origin.expression.args.get("group") and any(map(_has_source_rows, inner))
