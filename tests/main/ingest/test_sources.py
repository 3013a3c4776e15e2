import io
import shutil
from datetime import timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from pyspark.ml.linalg import Vectors

from support.projects import AS_OF, ROOT, materialized, project, table, whole
from trimtab import InputError, open_dataset, write_dataset
from trimtab.ingest.selection import select_columns
from trimtab.ingest.sources.parquet_sources import read_parquet_source
from trimtab.ingest.sources.reading import read_rows
from trimtab.ingest.spark.names import positional
from trimtab.ingest.splitting import ordering
from trimtab.preflight.checks import check_sources
from trimtab.preflight.source import describe
from trimtab.spec.loading import load_pipeline
from trimtab.spec.pipeline import Pipeline
from trimtab.spec.secrets import Scrubber
from trimtab.store.location import Location
from trimtab.store.pruning import in_window
from trimtab.store.source_files import source_fingerprint

SHARED = ROOT.parent / "shared/data"
needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="../shared/data is absent")
IN_WINDOW = "SELECT * FROM source WHERE day >= :start AND day < :end"


def read(spark, folder, source, as_of=AS_OF):
    pipeline = load_pipeline(project(folder, source=source))
    check_sources(pipeline)
    return read_rows(spark, pipeline, as_of, print)


def row_ids(frame):
    return sorted(row[0] for row in ordering.with_ids(positional(frame), 0, True).select("_row_id").collect())


def test_catalog_tables_serve_as_source_view_and_test_set(spark, tmp_path):
    for name, rows in (("orders", "0, 50"), ("newer_orders", "50, 60"), ("wanted", "0, 60, 2")):
        spark.sql(f"CREATE OR REPLACE GLOBAL TEMP VIEW {name} AS SELECT id FROM range({rows})")
    source = {
        "table": "global_temp.orders",
        "test": "global_temp.newer_orders",
        "views": {"test": {"table": "global_temp.wanted"}},
        "sql": "SELECT * FROM source JOIN test USING (id)",
    }
    found = read(spark, tmp_path, source)
    assert (found.rows.count(), found.test.count()) == (25, 5)
    with pytest.raises(InputError, match=r"source: .*`absent` cannot be found"):
        read(spark, tmp_path, {"table": "global_temp.absent"})


@pytest.fixture(scope="module")
def database(spark, tmp_path_factory):
    """A Derby database that wants a password."""
    folder, java = tmp_path_factory.mktemp("derby"), spark._jvm
    java.System.setProperty("derby.stream.error.file", str(folder / "log"))
    for key, value in {"connection.requireAuthentication": "true", "user.reader": "open-sesame"}.items():
        java.System.setProperty(f"derby.{key}", value)
    options = {"url": f"jdbc:derby:{folder}/db", "user": "reader", "password": "open-sesame"}
    rows = spark.sql("SELECT id, nullif(id, 7) / 4 AS `the x`, DATE'2026-01-01' + int(id) AS day FROM range(100)")
    rows.write.format("jdbc").options(**{**options, "url": options["url"] + ";create=true"}, dbtable="orders").save()
    yield {**options, "password": "${ORDERS_LOGIN}"}
    java.System.clearProperty("derby.connection.requireAuthentication")


@pytest.mark.parametrize(
    "more",
    [
        {"dbtable": "orders", "partitionColumn": "ID"},
        {"dbtable": "orders", "partitionColumn": "the x"},
        {"query": "SELECT * FROM orders;", "partitionColumn": "day"},
    ],
)
def test_jdbc_reads_in_even_parts_between_bounds_that_it_finds(spark, tmp_path, database, monkeypatch, more):
    monkeypatch.setenv("ORDERS_LOGIN", "open-sesame")
    rows = read(spark, tmp_path, {"format": "jdbc", "options": {**database, **more, "numPartitions": 4}}).rows
    found = rows.selectExpr("id", "spark_partition_id() AS part").toArrow().to_pandas()
    assert sorted(found["id"]) == list(range(100))
    assert found["part"].value_counts().between(20, 30).sum() == 4


def test_jdbc_mistakes_are_worded_and_the_password_is_hidden(spark, tmp_path, database, monkeypatch):
    source = {"format": "jdbc", "table": "orders", "options": database}
    with pytest.raises(InputError, match=r"source\.options\.password needs the environment variable ORDERS_LOGIN"):
        read(spark, tmp_path, source)
    monkeypatch.setenv("ORDERS_LOGIN", "wr0ng")
    with pytest.raises(InputError, match=r"source: the database says: .*authentication"):
        read(spark, tmp_path, source)
    assert Scrubber({"source": source})("login wr0ng failed") == "login *** failed"
    monkeypatch.setenv("ORDERS_LOGIN", "open-sesame")
    checked = describe(spark, load_pipeline(project(tmp_path, source=source, label="id", task="regression")))
    assert (checked["sampled"], [use for *_, use in checked["columns"]]) == (100, ["label (number)", "number", "time"])
    with pytest.raises(InputError, match=r"source\.test: the database says: .*'ABSENT' does not exist"):
        read(spark, tmp_path, {**source, "test": "absent"})
    with pytest.raises(InputError, match="Spark has no JDBC driver"):
        read(spark, tmp_path, {**source, "options": {"url": "jdbc:unheard:of"}})
    with pytest.raises(InputError, match=r"no column 'dey'\. Did you mean 'day'"):
        read(spark, tmp_path, {**source, "options": {**database, "partitionColumn": "dey"}})


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"format": "csv"}, "Add path, or table"),
        ({"path": "a", "table": "b"}, "path and table are both given"),
        ({"format": "jdbc", "table": "b"}, "Add options.url"),
        ({"format": "jdbc", "options": {"url": "jdbc:x"}}, "exactly one of table, options.dbtable"),
        ({"path": "a", "views": {"v": {}}, "sql": "SELECT 1"}, "in source.views.v, it does not say where"),
    ],
)
def test_a_source_must_say_where_its_rows_are(tmp_path, source, message):
    with pytest.raises(InputError, match=message):
        load_pipeline(project(tmp_path, source=source))


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_files_outside_the_window_are_neither_opened_nor_fingerprinted(spark, tmp_path, kind):
    files = {day: tmp_path / f"events [1]/day=2026-02-{day}/part.{kind}" for day in range(20, 29)}
    for day, file in files.items():
        file.parent.mkdir(parents=True)
        getattr(table(5), f"to_{kind}")(file, index=False)
        if not 24 <= day <= 26:
            file.write_bytes(b"\xff not a table")
    source, as_of = {"path": "events [1]", "window": "3d", "sql": IN_WINDOW}, AS_OF - timedelta(days=2, hours=21)
    days = [row.day.day for row in read(spark, tmp_path, source, as_of).rows.collect()]
    assert sorted(days) == [24] * 5 + [25] * 5 + [26] * 5

    pipeline = load_pipeline(tmp_path / "pipeline.yaml")
    before = source_fingerprint(pipeline, as_of)
    files[23].write_bytes(b"other")
    files[27].unlink()
    assert source_fingerprint(pipeline, as_of) == before
    files[24].write_bytes(b"other")
    assert source_fingerprint(pipeline, as_of) != before


@pytest.mark.parametrize("hours", [0, 3])
@pytest.mark.parametrize(
    ("query", "is_pruned"),
    [
        ("source WHERE day >= :start AND day < :end", True),
        ("source s WHERE (s.`Day` >= to_date(:start) AND (d = 1 OR d > 1)) AND CAST(:end AS DATE) > day", True),
        ("source WHERE day BETWEEN :start AND :end -- OR true", True),
        ("source WHERE text >= date_format(:start, 'yyyyMMdd') AND to_date(text, 'yyyyMMdd') <= :end", True),
        ("(SELECT * FROM source WHERE make_date(y, m, d) >= :start AND make_date(y, m, d) < :end)", True),
        ("source WHERE day >= :start AND day < :end OR d = 1", False),
        ("source WHERE NOT day >= :start AND day < :end + INTERVAL 5 DAYS", False),
        ("source WHERE CASE WHEN d > 5 AND day >= :start AND true THEN false ELSE true END", False),
        ("source WHERE day >= :start UNION SELECT name FROM source", False),
        ("source WHERE name != ' AND day >= :start AND '", False),
    ],
)
def test_pruning_keeps_every_folder_from_which_spark_would_take_a_row(spark, query, is_pruned, hours):
    name = "concat('day=', day, '/text=', text, '/y=2026/m=02/d=', d, '/f')"
    parts = "date_format(day, 'yyyyMMdd') AS text, 2026 AS y, 2 AS m, day(day) AS d"
    folders = spark.sql(f"SELECT DATE'2026-02-01' + int(id) AS day, {parts}, {name} AS name FROM range(28)")
    folders.createOrReplaceTempView("source")
    source = {"path": "events", "window": "3d", "sql": f"SELECT name FROM {query}"}
    pipeline, as_of = (
        Pipeline(name="a", source=source, label="y", task="regression"),
        AS_OF - timedelta(9, -3600 * hours),
    )
    names = [row.name for row in folders.collect()]
    taken = {row.name for row in spark.sql(source["sql"], args=pipeline.source.sql_parameters(as_of)).collect()}
    assert taken and set(in_window(names, pipeline, "source", as_of)) == (taken if is_pruned else set(names))


def test_an_image_folder_gives_bytes_labels_and_ids_that_travel_and_counts_stray_files(spark, tmp_path):
    images = {}
    for shade, name in enumerate(
        ["cats/1.png", "cats/old/2.PNG", "dogs/_DSC1.jpg", "dogs/4.png", "dogs/5.tif", "6.png"]
    ):
        buffer = io.BytesIO()
        Image.new("RGB", (4, 4), (shade, 0, 0)).save(buffer, {"jpg": "JPEG", "tif": "TIFF"}.get(name[-3:], "PNG"))
        images[name] = buffer.getvalue()
    for name, content in {**images, "cats/notes.txt": b"x", "dogs/._4.png": b"x", "dogs/empty.png": b""}.items():
        (Location.of(tmp_path / "here/pets") / name).write_bytes(content)
    shutil.copytree(tmp_path / "here/pets", tmp_path / "there/other name")
    here, there = read(spark, tmp_path / "here", "pets"), read(spark, tmp_path / "there", "other name/")
    rows = {row.path: (bytes(row.image), row.label) for row in here.rows.collect()}
    assert rows == {name: (content, name[:4] if "/" in name else None) for name, content in images.items()}
    assert here.skipped == {"source": {"stray files": 3}}
    assert [column.metadata.get("trimtab.kind") for column in here.rows.schema] == ["image", None, "id"]
    assert row_ids(here.rows) == row_ids(there.rows)
    pipeline = Pipeline(name="a", source="pets", label="label", task="classification")
    assert [column.kind for column in select_columns(pipeline, here.rows.schema)] == ["image", "class"]
    file = project(tmp_path / "here", source={"path": "pets", "options": {"pathGlobFilter": "*.png"}}, label="label")
    checked = describe(spark, load_pipeline(file))
    assert [use for *_, use in checked["columns"]] == ["image", "label (class)", "not used"]
    assert checked["notes"][-1].endswith("options have no effect: pathGlobFilter.")


def test_words_for_missing_drop_a_row_in_typed_files_too(spark, tmp_path):
    columns = {"x": ["", " NA", *map(str, range(98))], "at": [*["2024-01-31"] * 99, "null"], "y": ["a", "b"] * 50}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    file = project(tmp_path, source="a.parquet", features={"x": "number", "at": "time"}, missing="drop")
    made, *_ = materialized(spark, file)
    assert (
        made.dropped["x"],
        made.dropped["at"],
        made.rows["train"] + made.rows["validation"] + made.rows["test"],
    ) == (2, 1, 97)


def test_pyarrow_gives_parquet_the_types_and_row_ids_that_spark_gives(spark, tmp_path):
    columns = {
        "small": pa.array([1, 255], pa.uint8()),
        "huge": pa.array([1, 2**64 - 1], pa.uint64()),
        "at": pa.array([10**18, None], pa.timestamp("ns")),
        "local": pa.array([10**12, None], pa.timestamp("ms")),
        "word": pa.array(["a", "b"]).dictionary_encode(),
        "pair": pa.array([[1, 2], [3, 4]], pa.list_(pa.float32(), 2)),
        "parts": pa.array([{"a": 1, "b": ["x"]}, None]),
    }
    files = [tmp_path / "d" / name / "f.parquet" for name in ("day=2026-01-01/n=1/s=a%2Fb", "day=2026-01-02/n=2/s=3")]
    for file, more in zip(files, ({}, {"later": [0.5, 1.5]}), strict=True):
        file.parent.mkdir(parents=True)
        pq.write_table(pa.table(columns | more), file, row_group_size=1)
    native = read(spark, tmp_path, "d").rows
    ours = read_parquet_source(spark, str(tmp_path / "d"), list(map(Location.of, files)), {}, None).rows
    assert native.inputFiles() and ours.dtypes == native.dtypes
    assert row_ids(ours) == row_ids(native)


def test_spark_ml_vectors_get_row_ids_and_are_written_as_arrays(spark, tmp_path):
    vectors = [Vectors.dense([1, 0, 2]), Vectors.sparse(3, {1: 5}), None]
    frame = spark.createDataFrame(list(enumerate(vectors)), ["id", "v"]).coalesce(1)
    frame.write.parquet(str(tmp_path / "plain"))
    files = list(map(Location.of, (tmp_path / "plain").glob("*.parquet")))
    assert row_ids(read_parquet_source(spark, files[0].parent.uri, files, {}, None).rows) == row_ids(frame)
    stored = whole(write_dataset(frame, tmp_path / "out", shuffle=False))["v"]
    assert [None if row is None else row.tolist() for row in stored] == [[1, 0, 2], [0, 5, 0], None]
    with pytest.raises(InputError, match="'v' holds sparse vectors 1,000,000 wide"):
        write_dataset(spark.createDataFrame([(Vectors.sparse(10**6, {1: 5}),)], ["v"]), tmp_path / "wide")


def test_a_ready_test_set_is_read_like_the_source_and_brought_to_its_types(spark, tmp_path):
    frame = table(300).assign(code=np.resize(["007", "A1"], 300))
    held_out = frame[:41].assign(code="007", count=lambda f: f["count"] + 0.5, x=50).drop(columns="colour")
    source = {"path": "a.txt", "test": "b.txt", "format": "csv", "options": {"sep": "^"}}
    source["sql"] = "SELECT * FROM source WHERE id > 0"
    features = {"x": None, "count": {"scale": "none"}, "code": "category"}
    file = project(tmp_path, source=source, features=features, split={"validation": 0.2, "test": 0.5})
    frame.to_csv(tmp_path / "a.txt", sep="^", index=False)
    held_out.iloc[:, ::-1].rename(columns={"x": "X"}).to_csv(tmp_path / "b.txt", sep="^", index=False)
    made, folder, _ = materialized(spark, file)
    assert (made.rows["source"], made.rows["test"], made.rows["train"] + made.rows["validation"]) == (339, 40, 299)
    test = whole(open_dataset(folder / "test"))
    assert sorted(test["count"]) == sorted(held_out["count"][1:]) and test["code"].all()

    held_out.assign(x="many").to_csv(tmp_path / "b.txt", sep="^", index=False)
    with pytest.raises(InputError, match=r"source\.test: .*'x'.*'many'"):
        materialized(spark, file, "bad")
    held_out.drop(columns="y").to_csv(tmp_path / "b.txt", sep="^", index=False)
    with pytest.raises(InputError, match=r"source\.test: it has no column 'y'. It needs the label"):
        materialized(spark, file, "bad")


@needs_shared
@pytest.mark.parametrize("file", sorted(SHARED.glob("parquet/*.parquet")), ids=lambda file: file.stem)
def test_public_parquet_files_give_the_values_that_pyarrow_reads(spark, tmp_path, file):
    expected = pq.read_table(file, coerce_int96_timestamp_unit="us")
    rows = read(spark, tmp_path, str(file)).rows
    found = rows.toArrow()
    if file.stem == "int96_from_spark":
        # The last time is in the year 290000, where PyArrow overflows.
        assert found["a"][5].value == 9_089_380_393_200_000_000
        found, expected = found[:5], expected[:5]
    assert found.column_names == expected.column_names
    for name in found.column_names:
        ours, theirs = found[name], expected[name].cast(found[name].type)
        if pa.types.is_floating(ours.type):
            np.testing.assert_array_equal(ours, theirs)
            assert ours.is_null().equals(theirs.is_null())
        else:
            assert ours.equals(theirs), name

    schema = rows.selectExpr("*", "1 AS y").schema
    for name, kind in rows.dtypes:
        try:
            select_columns(Pipeline(name="a", source="a", label="y", task="regression", features=[name]), schema)
        except InputError as error:
            assert f"'{name}'" in str(error) and kind in str(error)
        else:
            assert not kind.startswith(("map", "struct"))


@needs_shared
@pytest.mark.parametrize("version", ["0.4.0", "0.5.1", "0.7.6"])
def test_public_petastorm_datasets_are_detected_and_decoded(spark, tmp_path, version):
    rows = read(spark, tmp_path, str(SHARED / "petastorm" / version)).rows
    found = rows.toArrow()
    matrix = np.array(found["matrix"].to_pylist())
    assert matrix.shape == (100, 32, 16, 3) and found["partition_key"].null_count == 0
    assert rows.schema["image_png"].metadata == {"trimtab.kind": "image"}
    if version == "0.7.6":
        pixels = sum(int(np.asarray(Image.open(io.BytesIO(image))).sum()) for image in found["image_png"].to_pylist())
        assert (sum(found["id"].to_pylist()), pixels) == (4950, 19510552)
        assert matrix.sum() == pytest.approx(76659.953, abs=0.01)


def test_a_dataset_that_trimtab_wrote_is_a_source(spark, tmp_path):
    frame = spark.sql("SELECT id AS `the id`, array(id, -id) AS pair, timestamp_seconds(id) AS at FROM range(9)")
    write_dataset(frame, tmp_path / "stored")
    assert sorted(read(spark, tmp_path, "stored").rows.collect()) == frame.collect()
