"""What a query's columns are made of, and `trimtab predict` deriving a model's features from that."""

from contextlib import nullcontext
from dataclasses import replace
from datetime import timedelta

import mlflow
import numpy as np
import pandas as pd
import pytest

from support.projects import AS_OF, materialized, project
from support.served_models import scored
from trimtab import InputError
from trimtab.ingest.sources.reading import read_rows
from trimtab.prediction.job import refuse_if_redefined
from trimtab.serving.encoder import Encoding
from trimtab.serving.kinds.column import column_of
from trimtab.serving.network import Network
from trimtab.serving.recipe import Recipe
from trimtab.spec.loading import load_pipeline
from trimtab.store.location import Location
from trimtab.store.query import Definition, Kept
from trimtab.tracking.model_folder import write_model_folder

LOG = "ln(`size`)"


def houses(rows=200):
    random = np.random.default_rng(0)
    size, town = random.lognormal(5, 1, rows).round(2), random.choice(["Ayr", "Ely"], rows)
    return pd.DataFrame({"size": size, "town": town, "rooms": random.integers(1, 6, rows), "y": size > 150})


@pytest.fixture(scope="module")
def read(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lineage")
    houses().to_parquet(folder / "d.parquet")

    def read(sql, as_of=AS_OF, kept=None, **more):
        source = {"path": "d.parquet", "sql": sql, **more}
        return read_rows(spark, load_pipeline(project(folder, source=source)), as_of, print, kept=kept)

    return read


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT ln(size) AS size, town FROM source",
        "SELECT town, LN(s.SIZE) size FROM source s WHERE size > 3 AND y ORDER BY rooms LIMIT 100",
        "WITH a AS (SELECT size AS s, town FROM source), b AS (SELECT ln(s) t, town FROM a) SELECT t size, town FROM b",
        "SELECT ln(size) size, town FROM (SELECT town, avg(size) m FROM source GROUP BY 1) JOIN source USING (town)",
        "SELECT ln(size) size, town FROM source WHERE y UNION ALL SELECT ln(size), town FROM source WHERE NOT y",
    ],
)
def test_one_feature_has_one_definition_whatever_the_query_around_it(read, sql):
    assert read(sql).query.derived == {"size": Definition(LOG, ["size"], shadows=True)}


@pytest.mark.parametrize(
    ("sql", "more"),
    [
        ("SELECT lag(size) OVER (ORDER BY rooms) AS size FROM source", {}),
        ("SELECT sum(size) AS size FROM source GROUP BY town", {}),
        ("SELECT size - (SELECT avg(size) FROM source) AS size FROM source", {}),
        ("SELECT b.size FROM source a JOIN source b ON a.rooms = b.rooms + 1", {}),
        ("SELECT v.size FROM source JOIN v USING (town)", {"views": {"v": "d.parquet"}}),
        ("SELECT size + unix_seconds(:end) AS size FROM source", {"window": "1d"}),
        ("SELECT hash(size, :secret) AS size FROM source", {"params": {"secret": "pep"}}),
    ],
)
def test_what_one_row_cannot_give_is_marked_and_is_the_same_in_the_next_run(read, sql, more):
    query = read(sql, **more).query
    assert query.derived["size"].inputs is None and "pep" not in str(query)
    assert read(sql, AS_OF + timedelta(1), **more).query == query


def test_another_models_features_are_computed_from_columns_that_the_query_hides(read):
    wanted = {"a": Definition.plain("size"), "b": Definition("1 / (`rooms` - 1)", ["rooms"])}
    sql = "WITH a AS (SELECT * FROM source) SELECT ln(size) AS size FROM a WHERE y ORDER BY 1"
    found = read(sql, kept=Kept([], wanted))
    rows = found.rows.toPandas()
    assert found.added == ["_champion_0"] and found.schema.names == ["size"]  # The other divides by zero.
    np.testing.assert_allclose(np.log(rows["_champion_0"]), rows["size"])


@pytest.fixture(scope="module")
def trained(spark, tmp_path_factory):
    """A model, and the same as release 0.3.0 stored it."""
    folder = tmp_path_factory.mktemp("derived")
    sql = "SELECT ln(size) AS size, town, rooms * :k AS beds, y FROM source WHERE rooms > 1"
    file = project(folder, houses(), source={"path": "data.csv", "sql": sql, "params": {"k": 2}})
    encoding, recipe = materialized(spark, file)[0].encoding, Recipe("m", "mlp", {"units": [8]}, "", 0, 1)
    weights = Network.build(recipe, encoding, folder).model.get_weights()
    old = replace(encoding, query=None, features=[replace(one, seen=[], knees=[]) for one in encoding.features])
    for name, stored in {"new": encoding, "old": old}.items():
        write_model_folder(Location.of(folder / name), recipe, stored, weights, folder, [])
    return folder / "new", folder / "old"


def test_predict_derives_the_features_for_every_row_or_names_the_column(spark, trained, tmp_path):
    (model, old), frame = trained, houses().drop(columns="y")
    prepared = frame.assign(size=np.log(frame["size"]), beds=2 * frame["rooms"])
    expected = mlflow.pyfunc.load_model(str(model)).predict(prepared)["probability_true"]
    frame.to_csv(tmp_path / "raw.csv", index=False)
    assert list(scored(spark, model, tmp_path / "raw.csv", tmp_path / "out")["derived"]) == ["size", "beds"]
    written = pd.read_parquet(tmp_path / "out")
    pd.testing.assert_frame_equal(written.iloc[:, :3], frame, check_dtype=False)
    np.testing.assert_allclose(written["probability_true"], expected, atol=1e-6)

    prepared.to_parquet(source := tmp_path / "prepared.parquet")
    with pytest.raises(InputError, match=r"feature 'size' is ln.*may be derived already.*Training's was: SELECT"):
        scored(spark, model, source, tmp_path / "again")
    scored(spark, model, source, tmp_path / "again", **{"source.sql": "SELECT * FROM source"})
    np.testing.assert_allclose(pd.read_parquet(tmp_path / "again")["probability_true"], expected, atol=1e-6)

    prepared.assign(size=frame["size"]).to_parquet(source)
    with pytest.raises(InputError, match=r"Column 'size': \d+ of 200 values lie far outside"):
        scored(spark, old, source, tmp_path / "old")


def test_predict_stops_where_a_column_is_unlike_training_unless_told_to_go_on(spark, trained, tmp_path):
    frame = houses()
    frame.assign(town=frame["town"] + "-2", rooms=frame["rooms"] * 100).to_parquet(source := tmp_path / "d.parquet")
    with pytest.raises(InputError, match=r"'town': 200 of 200 values never came.*'beds'.*--allow-out-of-range"):
        scored(spark, trained[0], source, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    found = scored(spark, trained[0], source, tmp_path / "out", allow_out_of_range=True)
    assert (found["rows"], list(found["out_of_range"])) == (200, ["town", "beds"])


@pytest.mark.parametrize(
    ("selected", "is_refused"),
    [("ln(size) AS size", True), ("size / 100 `size`", True), ("s.size AS size", False), ("area AS size", False)],
)
def test_a_logged_query_that_redefines_a_feature_is_recognised(selected, is_refused):
    encoding = Encoding([column_of("size", "number")], column_of("y", "number"))
    with pytest.raises(InputError, match="feature 'size'") if is_refused else nullcontext():
        refuse_if_redefined(encoding, f"SELECT {selected}, y FROM source s WHERE y > 0")
