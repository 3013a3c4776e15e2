"""`filters` give exactly the matching rows, and leave unread what cannot match."""

import datetime
import itertools
import operator
import pickle
import re
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

from support.lake_tables import current_orders, delete_by_vector, delta_table, iceberg_table
from support.projects import write_files
from trimtab import InputError, open_dataset
from trimtab.dataset.format.ragged import Ragged
from trimtab.dataset.stream.data_files import _OpenFile

MARCH, NOON = datetime.date(2026, 3, 1), datetime.datetime(2026, 3, 1, 12)
IDS = range(60)
TABLE = pa.table(
    {
        "id": IDS,
        "small": pa.array([None if i % 7 == 0 or 20 <= i < 30 else i // 12 for i in IDS], pa.int8()),
        "huge": pa.array([2**63 + i - 30 for i in IDS], pa.uint64()),
        "ratio": [np.nan if i % 9 == 0 else -0.0 if i < 10 else i // 10 / 2 for i in IDS],
        "word": [None if i == 31 else "abcéz"[i // 12] for i in IDS],
        "flag": [i > 24 for i in IDS],
        "price": pa.array([Decimal(i) / 10 for i in IDS], pa.decimal128(6, 2)),
        "day": [MARCH + datetime.timedelta(i // 8 - 3) for i in IDS],
        "at": [NOON + datetime.timedelta(hours=i - 30) for i in IDS],
    }
)
VALUES = {
    "small": [-1, 0, 2, 2.5, 4, 300, float("inf")],
    "huge": [-1, 2**63 - 1, 2**63 + 5, 2**64],
    "ratio": [0, 1.0, 0.75, 9],
    "word": ["", "a", "c", "d", "é"],
    "flag": [False, True],
    "price": [Decimal("1.90"), Decimal("1.905"), 3, 10**9],
    "day": [MARCH, datetime.date(1, 1, 1)],
    "at": [NOON, NOON + datetime.timedelta(microseconds=1)],
}
COMPARE = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def ids(data, **options):
    return [i for batch in data.batches(7, ["id"], **{"shuffle": False, **options}) for i in batch["id"].tolist()]


def ids_where(is_wanted):
    return [row["id"] for row in TABLE.to_pylist() if is_wanted(row)]


@pytest.fixture(params=["ours", "plain"])
def folder(request, tmp_path):
    if request.param == "ours":
        return write_files(tmp_path, {name: TABLE[name].combine_chunks() for name in TABLE.column_names}, [40, 20], 10)
    pq.write_table(TABLE, tmp_path / "all.parquet", row_group_size=10)
    return tmp_path


@pytest.fixture
def reads(monkeypatch):
    """Each file, row group and set of columns whose values are asked for."""
    found, parquet = [], _OpenFile.parquet

    def recording(self, row_group, columns):
        found.extend([(self._file.path, row_group, columns)] * bool(columns))
        return parquet(self, row_group, columns)

    monkeypatch.setattr(_OpenFile, "parquet", recording)
    return found


@pytest.mark.parametrize("column", VALUES)
def test_every_operator_gives_the_rows_that_python_finds(folder, column):
    stored = TABLE[column].to_pylist()
    for (name, compare), value in itertools.product(COMPARE.items(), VALUES[column]):
        expected = [i for i in IDS if stored[i] is not None and compare(stored[i], value)]
        data = open_dataset(folder, filters=[(column, name, value)])
        assert (ids(data), data.num_rows) == (expected, len(expected)), (name, value)
    for values in (VALUES[column][::2], [VALUES[column][1], None], [None], []):
        assert ids(open_dataset(folder, [(column, "in", values)])) == [i for i in IDS if stored[i] in values]
        assert ids(open_dataset(folder, [(column, "not in", values)])) == [i for i in IDS if stored[i] not in values]


@pytest.mark.parametrize(
    "filters",
    [
        [("small", "not in", [1]), ("word", "!=", "a")],
        [[("id", "<", 13), ("ratio", "!=", 0.0)], [("day", ">", MARCH), ("small", "in", {4, None})]],
    ],
)
def test_lists_of_conditions_mean_what_they_do_to_pyarrow(tmp_path, filters):
    pq.write_table(TABLE, tmp_path / "all.parquet", row_group_size=10)
    assert (
        ids(open_dataset(tmp_path, filters)) == TABLE.filter(pq.filters_to_expression(filters))["id"].to_pylist() != []
    )


def test_times_can_be_text_and_floats_have_their_columns_precision(folder, tmp_path_factory):
    assert ids(open_dataset(folder, [("day", ">=", "2026-03-01")])) == ids_where(lambda row: row["day"] >= MARCH)
    assert ids(open_dataset(folder, [("day", ">=", "2026-03-01 00:01")])) == ids_where(lambda row: row["day"] > MARCH)
    assert ids(open_dataset(folder, [("at", "=", np.datetime64(NOON))])) == [30]
    assert ids(open_dataset(folder, [("price", "=", 1.1)])) == [11]
    instants = pa.array([1772366400 * 10**9 + i for i in range(3)], pa.timestamp("ns", "Asia/Tokyo"))
    file = tmp_path_factory.mktemp("zoned") / "all.parquet"
    pq.write_table(pa.table({"id": range(3), "at": instants, "x": np.float32([0.1, 0.2, 0.3])}), file, row_group_size=2)
    assert ids(open_dataset(file, [("at", ">", "2026-03-01 12:00")])) == [1, 2]
    assert ids(open_dataset(file, [("at", "=", "2026-03-01T13:00:00.000000001+01:00")])) == [1]
    assert ids(open_dataset(file, [("x", "<=", 0.2)])) == [0, 1]


def test_sparks_older_dates_and_times_are_filtered_by_the_values_that_they_read_as(tmp_path):
    table = pa.table({"id": [0, 1], "day": [datetime.date(1500, 1, 20), MARCH], "at": [datetime.datetime.max, NOON]})
    legacy = table.replace_schema_metadata({"org.apache.spark.version": "2.4.8"})
    pq.write_table(legacy, tmp_path / "all.parquet", row_group_size=1, use_deprecated_int96_timestamps=True)
    assert ids(open_dataset(tmp_path, [("day", "=", "1500-01-11")])) == [0]  # Julian dates were 9 days behind.
    assert ids(open_dataset(tmp_path, [("at", ">", "9999-12-31")])) == [0]


def test_row_groups_that_the_footer_settles_are_not_read_to_count_or_not_at_all(folder, reads):
    data = open_dataset(folder, [("id", ">=", 15), ("id", "<", 30)])
    assert [read[1:] for read in reads] == [(1, ["id"])]
    assert sorted(ids(data, shuffle=True)) == list(range(15, 30))
    assert {read[:2] for read in reads} == {(data.layout.files[0].path, 1), (data.layout.files[0].path, 2)}


def test_files_of_other_partitions_are_never_opened(tmp_path):
    for index, (day, store) in enumerate(itertools.product(("2026-02-28", "2026-03-01", "2026-03-02"), ("007", "12"))):
        (place := tmp_path / f"day={day}/store={store}").mkdir(parents=True)
        pq.write_table(pa.table({"id": [2 * index, 2 * index + 1]}), place / "part.parquet")
        if day < "2026-03" or store == "007":
            (place / "part.parquet").write_bytes(b"PAR1 and no more")
    data = open_dataset(tmp_path, filters=[("day", ">=", "2026-03-01"), ("store", "!=", "007"), ("id", "!=", 7)])
    assert ids(data) == [6, 10, 11]
    assert next(data.batches(1))["store"].tolist() == ["12"]  # Text, as it is beside 007.
    with pytest.raises(InputError, match="Cannot read"):
        open_dataset(tmp_path)


def test_folders_rule_out_no_file_where_the_files_give_the_column_another_type(tmp_path):
    for code in (7, 10):
        (tmp_path / f"code={code}").mkdir()
        more = {"late": [1]} if code == 10 else {}
        pq.write_table(pa.table({"id": [code], "code": [str(code)], **more}), tmp_path / f"code={code}/part.parquet")
    assert ids(open_dataset(tmp_path, [("code", "<", "7")])) == [10]
    with pytest.raises(InputError, match="Pass text"):
        open_dataset(tmp_path, [("code", "<", 8)])
    assert ids(open_dataset(tmp_path, [("late", "in", [None])])) == [7]


def test_tables_with_a_log_lose_their_deleted_rows_too(tmp_path):
    delta_table(tmp_path / "delta")
    iceberg_table(tmp_path)
    store = current_orders()[0]["store"]
    expected = [row["id"] for row in current_orders() if row["store"] == store and row["x"] > 0]
    for place in ("delta", "lake/orders"):
        assert sorted(ids(open_dataset(tmp_path / place, [("store", "=", store), ("x", ">", 0)]))) == expected
        assert ids(open_dataset(tmp_path / place, [("store", "=", "none")])) == []
    write_deltalake(tmp_path / "ids", TABLE.select(["id"])[:6])
    delete_by_vector(tmp_path / "ids", 1, next((tmp_path / "ids").glob("*.parquet")).name, [0, 3])
    assert ids(open_dataset(tmp_path / "ids", [("id", "!=", 2)])) == [1, 4, 5]
    write_deltalake(tmp_path / "days", pa.table({"id": range(8), "day": [1] * 6 + [2] * 2}), partition_by="day")
    next((tmp_path / "days/day=2").iterdir()).unlink()
    assert ids(open_dataset(tmp_path / "days", [("day", "=", 1)])) == list(range(6))


def test_shards_and_shuffles_are_of_the_matching_rows_with_all_their_columns(tmp_path):
    every = np.arange(500)
    ragged = Ragged.from_lengths(np.repeat(every, every % 3), every % 3)
    columns = {"id": every, "rest": every % 5, "wide": every[:, None] + np.zeros(32), "ragged": ragged}
    data = open_dataset(write_files(tmp_path, columns, [333, 167], 40), [("rest", "in", [1, 4]), ("id", ">", 90)])
    expected = [i for i in range(91, 500) if i % 5 in (1, 4)]
    shards = [ids(pickle.loads(pickle.dumps(data)), shuffle=True, shard=shard, num_shards=3) for shard in range(3)]
    assert list(map(len, shards)) == [55, 55, 54] and sorted(itertools.chain(*shards)) == expected
    assert len({tuple(ids(data, shuffle=True, epoch=epoch)) for epoch in range(3)}) == 3
    for batch in data.batches(50, shard=1, num_shards=3):
        assert (batch["wide"] == batch["id"][:, None]).all()
        assert [row.tolist() for row in batch["ragged"]] == [[i] * (i % 3) for i in batch["id"]]
    assert [i for piece in data.row_groups() for i in data.read_table(piece)["id"].to_pylist()] == expected
    data.verify()
    with pytest.raises(InputError, match="'wide', which holds arrays"):
        open_dataset(tmp_path, [("wide", "=", 1)])


def test_a_column_whose_nulls_are_filtered_out_is_a_typed_array(folder):
    assert next(open_dataset(folder, [("small", "not in", [None])]).batches(5))["small"].dtype == np.int8
    assert None in next(open_dataset(folder, [[("small", ">", 1)], [("id", "=", 0)]]).batches(60))["small"].tolist()


def test_wrong_filters_are_told_what_to_pass(folder):
    for filters, message in [
        ("id > 3", "Pass a list of conditions, such as"),
        (("id", ">", 3), "Pass a list of conditions, such as"),
        ([("id", 3)], "(column, operator, value)"),
        ([("id", ">", 3), [("id", "<", 9)]], "(column, operator, value)"),
        ([("dai", ">", 3)], "Did you mean 'day'"),
        ([("id", "=>", 3)], "Use one of: =, ==, !="),
        ([("word", "in", "ab")], "('word', 'in', ['ab'])"),
        ([("id", "=", [1, 2])], "use the operator 'in'"),
        ([("id", "!=", None)], "('id', 'in', [None])"),
        ([("ratio", "!=", np.nan)], "float('-inf')"),
        ([("id", ">", "3")], "Pass a number"),
        ([("word", "=", 3)], "Pass text"),
        ([("flag", "=", "yes")], "Pass True or False"),
        ([("day", ">", "01/03/2026")], "text such as '2026-03-01'"),
        ([("at", ">", "2026-03-01T00:00+02:00")], "pass a time without one"),
    ]:
        with pytest.raises(InputError, match=re.escape(message)):
            open_dataset(folder, filters)
