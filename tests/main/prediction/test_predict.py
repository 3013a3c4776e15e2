"""Scoring tables on Spark's executors. The oracle is the model as MLflow loads it."""

import json
from dataclasses import replace

import mlflow
import numpy as np
import pandas as pd
import pytest
from deltalake import DeltaTable, write_deltalake
from pyspark.ml.linalg import Vectors
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import trimtab
from support.projects import materialized, project
from support.served_models import OTHERS, SCALARS, png, scored, write_untrained
from trimtab import InputError
from trimtab.models.locating import model_folder
from trimtab.serving.kinds.column import column_of
from trimtab.spec.loading import load_prediction
from trimtab.store.location import Location

ADDED = ["prediction", "probability_no", "probability_yes"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_untrained(tmp_path_factory.mktemp("model"), SCALARS)


def rows(count):
    random = np.random.default_rng(0)
    x = np.where(np.arange(count) % 7, random.normal(size=count).round(4), np.nan)
    seen = pd.Timestamp("2026-03-01") + pd.to_timedelta(np.arange(count), "h")
    return pd.DataFrame({"id": range(count), "x.1": x, "code": random.choice(["007", "12", "3"], count), "seen": seen})


def test_every_row_keeps_its_columns_and_gets_what_pyfunc_predicts(spark, model, tmp_path):
    frame, source = rows(12_345), tmp_path / "source"
    source.mkdir()
    frame[:12_000].to_csv(source / "a.csv", index=False)
    frame[12_000:].to_csv(source / "b.csv", index=False)
    found = scored(spark, model, source, tmp_path / "out")
    written = pd.read_parquet(tmp_path / "out").sort_values("id", ignore_index=True)
    assert (found["rows"], found["columns"]) == (12_345, ADDED)
    written["seen"] = written["seen"].dt.tz_localize(None)
    expected = frame.join(mlflow.pyfunc.load_model(str(model)).predict(frame))
    pd.testing.assert_frame_equal(written, expected, check_dtype=False, rtol=0, atol=1e-6)

    # A failure leaves the earlier predictions, and a success leaves none of them.
    before = {file.name: file.read_bytes() for file in (tmp_path / "out").iterdir()}
    frame[:9].assign(**{"x.1": [0, 0, 0, np.inf, 0, 0, 0, 0, 0]}).to_parquet(tmp_path / "bad.parquet")
    with pytest.raises(InputError, match=r"Column 'x.1' is missing or not finite in the row where id is 3, "):
        scored(spark, model, tmp_path / "bad.parquet", tmp_path / "out", overwrite=True)
    assert {file.name: file.read_bytes() for file in (tmp_path / "out").iterdir()} == before
    frame[:0].to_parquet(tmp_path / "none.parquet")
    assert scored(spark, model, tmp_path / "none.parquet", tmp_path / "out", overwrite=True)["rows"] == 0
    assert list((empty := pd.read_parquet(tmp_path / "out")).columns) == list(expected.columns) and empty.empty


def test_filled_and_unknown_values_are_counted_and_told(spark, model, tmp_path, capsys):
    frame = rows(14).assign(code=["007", "7 7", None, "new", *["12"] * 10])
    (tmp_path / "source").mkdir()
    frame[:3].to_parquet(tmp_path / "source/a.parquet")
    frame[3:].to_parquet(tmp_path / "source/b.parquet")
    found = scored(spark, model, tmp_path / "source", tmp_path / "out")
    assert (found["filled"], found["unknown"]) == ({"x.1": 2, "code": 1}, {"code": 2})
    assert "never saw, taken as unknown: code 2" in capsys.readouterr().out


def test_text_outputs_are_one_file_and_columns_must_fit(spark, model, tmp_path):
    frame, source = rows(20).assign(prediction="old"), tmp_path / "rows.parquet"
    frame.to_parquet(source)
    with pytest.raises(InputError, match="has a column 'prediction' already"):
        scored(spark, model, source, tmp_path / "out")
    with pytest.raises(InputError, match="lack the columns 'code', 'seen'"):
        scored(spark, model, source, tmp_path / "out", **{"source.sql": "SELECT `x.1` FROM source"})
    scored(spark, model, source, tmp_path / "out.csv", prefix="new_")
    scored(spark, model, source, tmp_path / "out.jsonl", prefix="new_")
    expected = mlflow.pyfunc.load_model(str(model)).predict(frame)["probability_yes"]
    for written in (pd.read_csv(tmp_path / "out.csv"), pd.read_json(tmp_path / "out.jsonl", lines=True)):
        np.testing.assert_allclose(written["new_probability_yes"], expected, atol=1e-6)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["out.csv", "out.jsonl", "rows.parquet"]


@pytest.mark.parametrize("name", ["rows.csv", "rows.jsonl"])
def test_columns_that_only_pass_through_stay_as_they_were_written(spark, model, tmp_path, name):
    others = {"account": ["007", "7", "0450"], "price": ["$1,200", "$30", "$4"], "card": [c * 24 for c in "123"]}
    frame, source = rows(3).assign(**others), tmp_path / name
    if name.endswith("csv"):
        frame.to_csv(source, index=False)
    else:
        frame.to_json(source, orient="records", lines=True, date_format="iso")
    scored(spark, model, source, tmp_path / "out")
    written = pd.read_parquet(tmp_path / "out")
    assert written[["id", *others]].to_dict("list") == {"id": [0, 1, 2], **others}
    expected = mlflow.pyfunc.load_model(str(model)).predict(frame)
    np.testing.assert_allclose(written["probability_yes"], expected["probability_yes"], atol=1e-6)


def test_a_file_is_read_as_the_training_file_was_unless_an_option_says_otherwise(spark, tmp_path):
    """Each value of the new row could be read in another way, and only the training file tells which is meant."""
    header, options = "day;price;stamp;land;city;since;y\n", {"dateFormat": "yyyyMMdd", "nullValue": ""}
    lines = [f"{n % 28 + 1}/02/2026;1.{n:03},5;202601{n % 28 + 1:02};NA;Омск;25/01/2026;{n % 2}\n" for n in range(60)]
    (tmp_path / "data.csv").write_bytes((header + "".join(lines)).encode("cp1251"))
    sql = "SELECT *, month(since) AS month FROM source"
    source = {"path": "data.csv", "sql": sql, "options": {**options, "encoding": "windows-1251"}}
    features = {name: {} for name in ("day", "price", "land", "city", "month")} | {"stamp": "time"}
    encoding = materialized(spark, project(tmp_path, source=source, features=features))[0].encoding
    model = write_untrained(tmp_path / "model", encoding.features, encoding.label, encoding.sources)

    (tmp_path / "new.csv").write_bytes(f"{header}03/04/2026;1.250;20260506;NA;Омск;07/08/2026;1\n".encode("cp1251"))
    scored(spark, model, tmp_path / "new.csv", tmp_path / "out.jsonl", **{"source.sql": sql})
    row = json.loads((tmp_path / "out.jsonl").read_text())
    expected = {"day": "2026-04-03", "price": 1250, "stamp": "2026-05-06", "land": "NA", "city": "Омск", "month": 8}
    assert {name: row[name] for name in expected} == expected

    other = {"source.sql": sql.replace("*", "day, price, land, city, since AS stamp")}
    other["source.options"] = {"dateFormat": "MM/dd/yyyy", "decimal": "."}
    scored(spark, model, tmp_path / "new.csv", tmp_path / "other.jsonl", **other)
    row = json.loads((tmp_path / "other.jsonl").read_text())
    assert (row["day"], row["price"], row["month"], row["land"]) == ("2026-03-04", 1.25, 7, "NA")


def test_a_model_that_knows_only_its_features_spellings_has_those_used(spark, tmp_path):
    model = write_untrained(tmp_path / "model", [replace(SCALARS[2], spelling="day-first")])
    (tmp_path / "new.csv").write_text("id,seen\n1,03/04/2026\n")
    scored(spark, model, tmp_path / "new.csv", tmp_path / "out.jsonl")
    assert json.loads((tmp_path / "out.jsonl").read_text())["seen"] == "2026-04-03"


def test_a_table_with_nan_gives_json_that_any_parser_takes(spark, model, tmp_path):
    query = "SELECT double('nan') `x.1`, '12' code, timestamp'2026-03-01' seen, array(1, double('inf')) more"
    spark.sql(query).createOrReplaceTempView("customers")
    scored(spark, model, "customers", tmp_path / "out.jsonl", key="table")
    spark.catalog.dropTempView("customers")
    row = json.loads((tmp_path / "out.jsonl").read_text())
    assert (row["x.1"], row["more"]) == (None, [1, "Infinity"]) and 0 < row["probability_yes"] < 1


def test_a_model_from_elsewhere_gets_its_columns_in_the_types_of_its_signature(spark, tmp_path):
    inputs = pd.DataFrame({"size": [1.0, 2.0, 4.0, 3.0], "code": ["007", "12", "3", "3"], "floor": list("1212")})
    encoder = make_column_transformer((OneHotEncoder(), ["code", "floor"]), remainder="passthrough")
    model = make_pipeline(encoder, LinearRegression()).fit(inputs, [1.0, 5.0, 2.0, 0.0])
    signature = mlflow.models.infer_signature(inputs)
    mlflow.sklearn.save_model(
        model, tmp_path / "m", signature=signature, pip_requirements=[], serialization_format="pickle"
    )
    inputs.astype({"size": int}).assign(id=range(4)).to_csv(tmp_path / "rows.csv", index=False)
    assert scored(spark, tmp_path / "m", tmp_path / "rows.csv", tmp_path / "out")["columns"] == ["prediction"]
    np.testing.assert_allclose(pd.read_parquet(tmp_path / "out")["prediction"], model.predict(inputs), atol=1e-9)


def test_tensors_vectors_and_images_go_in_and_a_tensor_comes_out(spark, tmp_path):
    model = write_untrained(tmp_path / "model", OTHERS, column_of("y", "tensor", shape=[2, 3]))
    cells = [
        (1, True, [[1.0, 0.0], [0.0, 1.0]], [1.0, 2.0], Vectors.sparse(5, [1], [2.0]), png()),
        (None, None, None, [0.5], Vectors.dense([1.0, 0, 0, 0, 1]), None),
    ]
    frame = spark.createDataFrame(cells, [column.name for column in OTHERS])
    frame.coalesce(1).write.parquet(str(tmp_path / "source"))
    scored(spark, model, tmp_path / "source", tmp_path / "out")
    written = spark.read.parquet(str(tmp_path / "out")).collect()
    assert [tuple(row)[:-1] for row in written] == cells
    expected = mlflow.pyfunc.load_model(str(model)).predict(pd.DataFrame(cells, columns=frame.columns))
    np.testing.assert_allclose([row["prediction"] for row in written], np.stack(expected["prediction"]), atol=1e-6)


@pytest.mark.parametrize(
    ("output", "options", "said"),
    [
        ("earlier", {}, "pass --overwrite"),
        ("earlier.csv", {}, "pass --overwrite"),
        (".", {"overwrite": True}, "something other than predictions"),
        ("rows.csv", {"overwrite": True}, "both the source and the output"),
        ("out", {"overrides": {"train.epochs": 1}}, "has no effect on predict"),
        ("out", {"overrides": {"source.fromat": "csv"}}, "^--set: .*Did you mean 'format'"),
    ],
)
def test_mistakes_are_refused_before_spark_starts(tmp_path, output, options, said):
    (tmp_path / "earlier").mkdir()
    for name in ("rows.csv", "earlier.csv", "earlier/predictions-00000.parquet"):
        (tmp_path / name).write_text("x\n1\n")
    with pytest.raises(InputError, match=said):
        trimtab.predict("models:/none/1", tmp_path / "rows.csv", tmp_path / output, **options)


def test_no_file_that_is_read_can_be_the_output(tmp_path):
    (tmp_path / "rows.csv").write_text("x\n1\n")
    (tmp_path / "link").symlink_to(tmp_path)
    for source in ("*.csv", "link/rows.csv"):
        with pytest.raises(InputError, match="both the source and the output"):
            trimtab.predict("models:/none/1", tmp_path / source, tmp_path / "rows.csv", overwrite=True)


def test_a_store_without_a_database_is_named_and_gets_none(tmp_path):
    with (
        pytest.raises(InputError, match=f"no database at sqlite:///{tmp_path}"),
        model_folder("models:/none/1", load_prediction({"path": "rows.csv"}, {}), Location.of(tmp_path)),
    ):
        pass
    assert not list(tmp_path.iterdir())


def test_a_delta_tables_current_rows_are_scored(spark, model, tmp_path):
    write_deltalake(tmp_path / "t", rows(20), partition_by="code")
    DeltaTable(tmp_path / "t").delete("id >= 12")
    found = scored(spark, model, tmp_path / "t", tmp_path / "out")
    assert found["table_versions"] == {"source": {"format": "delta", "version": "1"}}
    written = pd.read_parquet(tmp_path / "out").sort_values("id", ignore_index=True)
    expected = mlflow.pyfunc.load_model(str(model)).predict(rows(20)[:12])
    pd.testing.assert_frame_equal(written[ADDED], expected, check_dtype=False, rtol=0, atol=1e-6)
