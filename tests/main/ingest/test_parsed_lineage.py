"""What a query's text gives for Spark Connect is what Spark's own plan gives elsewhere."""

import pytest

from trimtab.ingest.sources import lineage
from trimtab.ingest.sources.parsed_lineage import definitions_in
from trimtab.ingest.spark import connect
from trimtab.spec.secrets import Scrubber
from trimtab.store.query import Definition

TABLES = {"source": ["X", "a b", "id"], "shops": ["id", "size"]}


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM source WHERE x > :least",
        "SELECT x AS id, `a b` / 2 AS x, log(x + id) AS z FROM source;",
        "WITH t AS (SELECT *, x * :least AS z FROM source) SELECT id, z + 1 AS z, size FROM t JOIN shops USING (id)",
        "SELECT id, x FROM (SELECT *, row_number() OVER (ORDER BY x) AS n FROM source) WHERE n = 1 -- newest",
        "SELECT id, lag(x) OVER (ORDER BY id) AS x, (SELECT max(size) FROM shops) AS top FROM source",
        "SELECT s.*, size, size + 1 FROM source s JOIN shops USING (id)",
        "SELECT id, sum(x) AS x FROM source GROUP BY id",
        "SELECT a.id, a.x, b.x AS other FROM source a JOIN source b ON a.id = b.id + 1",
        "SELECT id, x FROM source UNION ALL SELECT id, -x FROM source",
        "SELECT id, v AS x FROM source LATERAL VIEW explode(array(x, 1)) AS v",
    ],
)
def test_each_column_is_plain_computable_or_neither_as_in_sparks_plan(spark, monkeypatch, sql):
    def kinds():
        rows = connect.queried(spark, sql, views, {"least": 2})
        query = lineage.traced(rows, views, sql, {"least": 2}, Scrubber())
        return {name: one.inputs and {name.lower() for name in one.inputs} for name, one in query.derived.items()}

    views = {name: spark.sql(f"SELECT 1{', 1' * (len(own) - 1)}").toDF(*own) for name, own in TABLES.items()}
    by_plan = kinds()
    monkeypatch.setattr(lineage, "is_connect", lambda _: True)
    assert kinds() == by_plan


def test_a_changed_parameter_changes_a_definition_and_so_does_any_change_to_a_query_that_cannot_be_followed():
    def defined(sql, factor):
        return definitions_in(sql, {"factor": factor}, TABLES, ["x"])

    windowed = "SELECT sum(x) OVER w AS x FROM source WINDOW w AS (ORDER BY id * :factor)"
    for sql in ("SELECT x * :factor AS x FROM source", "SELECT * FROM catalog.other WHERE x > :factor", windowed):
        assert defined(sql, 2) == defined(sql, 2) != defined(sql, 3) != [Definition.plain("x")]
