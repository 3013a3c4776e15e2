"""Reads from Spark's analysed plan how each column of a query's result follows from the source's columns."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from trimtab.ingest.spark.connect import is_connect
from trimtab.ingest.spark.internals import analysed_plan, frame_of_plan, scala_sequence
from trimtab.ingest.spark.names import quoted
from trimtab.serving import folded
from trimtab.spec.secrets import Scrubber, is_secret
from trimtab.store.query import Definition, Query, either

_ATTRIBUTE = re.compile(r"(.*)#(\d+)\D*", re.DOTALL)
_LITERAL = r"'(?:[^'\\]|\\.)*'"
_OVER_ONE_CHILD = ("Sort", "GlobalLimit", "LocalLimit", "Offset", "Filter", "SubqueryAlias", "WithCTE", "Repartition")


def traced(
    rows: DataFrame, views: Mapping[str, DataFrame], sql: str, parameters: Mapping[str, Any], scrub: Scrubber
) -> Query:
    """`rows` is the result of `sql` over `views`, of which one is `source`. The result holds no secret."""
    source = views["source"]
    # A window's ends are another time in every run, and its features are the same ones nevertheless.
    unbound = {name: value for name, value in parameters.items() if name in ("start", "end") or is_secret(name)}
    if is_connect(rows.sparkSession):
        from trimtab.ingest.sources.parsed_lineage import definitions_in

        bound = {name: value for name, value in parameters.items() if name not in unbound}
        tables, literals = {name: view.columns for name, view in views.items()}, {}
        definitions = definitions_in(sql, bound, tables, rows.columns)
    else:
        walked = _Walk().over(analysed_plan(rows))
        definitions = [walked.definitions[key] for key in walked.outputs]
        literals = {name: _as_sql(source, value) for name, value in unbound.items()}
    names, derived = set(map(folded, source.columns)), {}
    for column, found in zip(rows.schema, definitions, strict=True):
        if found.text == Definition.plain(column.name).text:
            continue
        text = found.text
        for name, literal in literals.items():
            text = re.sub(rf"(?<![\w.]){re.escape(literal)}(?![\w.])", f":{name}", text)
        text = scrub(text)
        is_computable = text == found.text and found.inputs is not None and _gives(source, text, column.dataType)
        derived[column.name] = Definition(text, found.inputs if is_computable else None, folded(column.name) in names)
    return Query(scrub(sql), derived)


def with_definitions(rows: DataFrame, wanted: Mapping[str, Definition], query: Query) -> DataFrame:
    """Adds those of `wanted` that can be computed, even from source columns that the query does not select.

    Spark Connect reaches only those that it selects unchanged.
    """
    inputs = list(dict.fromkeys(name for one in wanted.values() for name in one.inputs or []))
    if query.sql and not is_connect(rows.sparkSession):
        wide, reached = _with_source_columns(rows, inputs)
    else:
        plain = {name.lower() for name in rows.columns if name not in query.derived}
        reached = [name for name in inputs if name.lower() in plain]
        wide = rows.select("*", *map(quoted, reached))
    own = [f"_result_{index}" for index in range(len(rows.columns))]
    wide, added = wide.toDF(*own, *reached), {}
    for name, one in wanted.items():
        if one.inputs is not None and set(one.inputs) <= set(reached):
            # It may fail on rows that its own query left out, and that must not fail this run.
            with suppress(PySparkException, Py4JError):
                wide.select(F.expr(one.text)).write.format("noop").mode("overwrite").save()
                added[name] = F.expr(one.text)
    return wide.select(*own, *added.values()).toDF(*rows.columns, *added) if added else rows


@dataclass(frozen=True)
class _Walked:
    outputs: list[int]
    """Spark's id of each column."""
    definitions: dict[int, Definition]
    has_source_rows: bool
    """Each row stands for one row of the source."""


@dataclass
class _Walk:
    named: dict[int, _Walked] = field(default_factory=dict)
    """The queries of a WITH clause."""

    def over(self, plan: Any) -> _Walked:
        kind, columns = plan.nodeName(), _outputs(plan)
        ids = [key for _, key in columns]
        if kind == "View":
            view = plan.desc().identifier().table().lower()
            of_view = {key: Definition(f"{view}.{Definition.plain(name).text}") for name, key in columns}
            of_source = {key: Definition.plain(name) for name, key in columns}
            return _Walked(ids, of_source if view == "source" else of_view, view == "source")
        if kind == "CTERelationRef" and (named := self.named.get(plan.cteId())):
            definitions = {key: named.definitions[own] for key, own in zip(ids, named.outputs, strict=True)}
            return _Walked(ids, definitions, named.has_source_rows)
        children = [self.over(child) for child in _items(plan.children())]
        if kind == "WithCTE":
            return children[-1]
        if kind == "Union":
            sides = zip(*([child.definitions[key] for key in child.outputs] for child in children), strict=True)
            return _Walked(ids, dict(zip(ids, map(either, sides), strict=True)), children[0].has_source_rows)
        known: dict[int, Definition] = {}
        for index, child in enumerate(children):
            if child.has_source_rows and any(other.has_source_rows for other in children[:index]):
                known = {key: Definition(f"joined({one.text})") for key, one in child.definitions.items()} | known
            else:
                known = child.definitions | known
        new = {key: name for name, key in columns if key not in known}
        for expression in _items(plan.expressions()) if new else []:
            if expression.nodeName() == "Alias" and (key := expression.exprId().id()) in new:
                found = _substituted(expression.child(), known)
                known[key] = found if kind == "Project" else replace(found, inputs=None)
        maker = _substituted(plan.generator(), known).text if kind == "Generate" else kind.lower()
        known = {key: Definition(f"{maker}.{quoted(name)}") for key, name in new.items()} | known
        walked = _Walked(ids, known, kind != "Aggregate" and any(child.has_source_rows for child in children))
        if kind == "CTERelationDef":
            self.named[plan.id()] = walked
        return walked


def _substituted(expression: Any, known: Mapping[int, Definition]) -> Definition:
    """The expression, with each column that it names replaced by that column's definition."""
    used = {one.sql(): known.get(one.exprId().id(), Definition(one.name())) for one in _items(expression.references())}
    text = str(expression.sql())
    if text in used:
        return used[text]

    def replacement(found: re.Match[str]) -> str:
        inner = used[found[1]].text if found[1] else found[0]
        return f"({inner})" if found[1] and not re.fullmatch(r"`[^`]*`", inner) else inner

    if used:
        names = "|".join(map(re.escape, sorted(used, key=len, reverse=True)))
        text = re.sub(rf"{_LITERAL}|(?<![\w.`])({names})(?![\w`(])", replacement, text)
    if any(one.inputs is None for one in used.values()):
        return Definition(text)
    return Definition(text, sorted({name for one in used.values() for name in one.inputs or []}))


def _with_source_columns(rows: DataFrame, names: Sequence[str]) -> tuple[DataFrame, list[str]]:
    """Lengthens the query's last select list by those of the source's columns that are within its reach."""
    spark, walk, reached = rows.sparkSession, _Walk(), list[str]()
    walk.over(analysed_plan(rows))

    def lengthened(plan: Any) -> Any:
        if plan.nodeName().startswith(_OVER_ONE_CHILD):
            *others, last = _items(plan.children())
            return plan.withNewChildren(scala_sequence(spark, [*others, lengthened(last)]))
        if plan.nodeName() != "Project":
            return plan
        below = walk.over(plan.child())
        places = {below.definitions[key].text: index for index, key in enumerate(below.outputs)}
        reached.extend(name for name in names if Definition.plain(name).text in places)
        more = [plan.child().output().apply(places[Definition.plain(name).text]) for name in reached]
        return plan.copy(scala_sequence(spark, [*_items(plan.projectList()), *more]), plan.child())

    return frame_of_plan(spark, lengthened(analysed_plan(rows))), reached


def _gives(source: DataFrame, text: str, kind: Any) -> bool:
    """Not every expression that Spark prints can be read back, such as a lambda or a subquery."""
    try:
        return [one.dataType.simpleString() for one in source.select(F.expr(text)).schema] == [kind.simpleString()]
    except PySparkException:
        return False


def _as_sql(frame: DataFrame, value: Any) -> str:
    return str(analysed_plan(frame.select(F.lit(value))).projectList().head().child().sql())


def _outputs(plan: Any) -> list[tuple[str, int]]:
    """The name and the id of each column, in one call to Java however wide the table is."""
    found = map(_ATTRIBUTE.fullmatch, plan.output().mkString("\0").split("\0"))
    return [(one[1], int(one[2])) for one in found if one]


def _items(collection: Any) -> list[Any]:
    items = collection.toSeq()
    return [items.apply(index) for index in range(items.size())]
