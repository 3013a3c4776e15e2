"""What the served model makes of cells that pandas, JSON or CSV have changed on the way."""

import json
from dataclasses import replace
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from trimtab.prediction import imputed_counts
from trimtab.serving import csv_requests
from trimtab.serving.columns import ColumnError
from trimtab.serving.encoder import Encoding
from trimtab.serving.kinds.column import column_of
from trimtab.serving.model import unfolded

LARGE = 2**60
COUNTER = column_of("c", "number", "integer", fill=LARGE, mean=LARGE, spread=2.0)
GERMAN = column_of("c", "number", spelling="comma")
WORDS = column_of("c", "sequence", "text", [2], fill=0, values=["a", "b"], stored_as="int32")


def category(*keys, value_type="text", **more):
    return column_of("c", "category", value_type, fill=0, values=list(keys), stored_as="int32", **more)


def fed(column, cells):
    return column.encode(column.raw(pd.Series(cells)))["c"].ravel().tolist()


@pytest.mark.parametrize(
    ("column", "cells", "expected"),
    [
        (category("Yes", "No"), [True, False, None], [1, 2, 0]),
        (category("Yes", "No"), ["yes", " NO", "y", "maybe"], [1, 2, 1, 0]),
        (category("N", "Y"), [1, 0, None], [2, 1, 0]),
        (category("Yes"), [True, False], [1, 0]),
        (category("yes", "No", "Yes"), ["Yes", "YES", "no", True], [3, 1, 2, 1]),
        (category("No", "Yes", "No phone"), [True, False, "no PHONE", "N"], [2, 1, 3, 0]),
        (category("N", "S", "F"), [False, "no"], [0, 0]),
        (category("West", "Caf\u00e9"), ["west", "Cafe\u0301"], [1, 2]),
        (category("a", "A", "b"), ["a", "A", "B"], [1, 2, 0]),
        (category("aB3", "x9Q", is_open=True), ["Ab3", "aB3"], [0, 1]),
        (category("007", "12"), [7, 12, None], [1, 2, 0]),
        (category("007", "7", "12"), ["7", "007", "07"], [2, 1, 0]),
        (category("1.10", "2"), ["1.1", "1.10"], [0, 1]),
        (category("NA", "None", "null"), ["NA", "None", "null", None], [1, 2, 3, 0]),
        (category("2026-01-03"), [pd.Timestamp("2026-01-03"), pd.Timestamp("2026-01-03 09:00")], [1, 0]),
        (category("2", "-3", value_type="integer"), [2, -3, None, 4], [1, 2, 0, 0]),
        (category("0", "1", value_type="integer"), [True, False, None], [2, 1, 0]),
        (category("false", "true", value_type="boolean"), [1, 0, None], [2, 1, 0]),
        (category("2026-01-03", value_type="date"), ["2026-01-03T00:00:00.000", "2026-01-04T00:00:00Z"], [1, 0]),
        (category("2026-01-03", value_type="date"), [pd.Timestamp("2026-01-03 23:00-05:00"), None], [1, 0]),
        (category("2026-01-03", value_type="date"), [date(2026, 1, 3), None], [1, 0]),
        (category("0.3", "19.99", value_type="float"), [Decimal("0.30"), Decimal("19.99"), None], [1, 2, 0]),
        (column_of("c", "number", "integer", fill=5), [True, False, None], [1, 0, 5]),
        (column_of("c", "number", "boolean", fill=5), [1, 0, None], [1, 0, 5]),
    ],
)
def test_a_cell_is_fed_alike_from_pandas_json_and_csv(column, cells, expected):
    frame = pd.DataFrame({"id": range(len(cells)), "c": cells})
    as_json = json.dumps(frame["c"].astype(object).where(frame["c"].notna(), None).tolist(), default=str)
    from_csv = csv_requests.as_text(frame.to_csv(index=False).encode())["c"]
    assert [fed(column, one) for one in (cells, json.loads(as_json), from_csv)] == [expected] * 3


@pytest.mark.parametrize(
    ("column", "cells", "expected"),
    [
        (GERMAN, [1.25, 1.125, "2,5"], [1.25, 1.125, 2.5]),
        (COUNTER, [str(LARGE + 1), None], [0.5, 0]),
        (column_of("c", "number", unit="kg"), ["5 kg", "6", "0 g"], [5, 6, 0]),
        (COUNTER, [np.nan], [0]),
        (replace(COUNTER, spread=2.0**50), [LARGE + 2**50, None], [1, 0]),
        (category("1" * 24), [int("1" * 24), 5], [1, 0]),
        (
            column_of("c", "tensor", shape=[2], fill=0),
            [{"indices": [1], "values": [3]}, {"values": None}],
            [0, 3, 0, 0],
        ),
    ],
)
def test_values_keep_their_meaning(column, cells, expected):
    assert fed(column, cells) == expected


@pytest.mark.parametrize(
    ("column", "cells", "said"),
    [
        (category("1", value_type="integer"), [2**53 + 1, None], "floats have rounded"),
        (category("1", value_type="integer"), [f"{2**53}.0"], "must hold integer"),
        (COUNTER, [LARGE + 1, None], "floats have rounded"),
        (COUNTER, ["1.152921504606847e+18"], "floats have rounded"),
        (category("007", hash_buckets=8), [7, 8], "leading zeros"),
        (GERMAN, ["1.234", "2.5"], r"'1\.234', which can be read in two ways, beside '2\.5'"),
        (column_of("c", "time", spelling="day-first"), ["01/02/2026", "01/31/2026"], "in two ways"),
        (WORDS, ["['a' 'b']"], "json.dumps"),
        (column_of("c", "number", unit="kg"), ["5 kg", "500 g"], "'500 g', where training had numbers in kg"),
        (column_of("c", "number", unit=""), ["0.5", "32%"], "'32%', where training had bare numbers"),
        (WORDS, ["abcd"], "json.dumps"),
    ],
)
def test_what_has_lost_its_meaning_is_refused_by_name(column, cells, said):
    with pytest.raises(ColumnError, match=f"^Column 'c' .*{said}"):
        fed(column, cells)


def test_columns_of_text_that_mlflow_folded_into_one_row_are_rows_again():
    folded = pd.DataFrame([{"c": ["a", "b"]}])
    assert unfolded(folded, [category("a")])["c"].tolist() == ["a", "b"]
    assert unfolded(folded, [WORDS])["c"].tolist() == [["a", "b"]]


def test_an_encoding_that_was_stored_without_aliases_feeds_as_it_did():
    stored = Encoding([category("West", "East")], column_of("y", "number")).to_json()
    assert fed(Encoding.from_json(stored).features[0], ["west"]) == [1]
    del stored["features"][0]["takes_aliases"]
    assert fed(Encoding.from_json(stored).features[0], ["west"]) == [0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('\ufeffa,b\r\n007,""\r\n\r\n,"x\ny"', {"a": ["007", None], "b": ["", "x\ny"]}),
        ("a\n1\n\nNA\n", {"a": ["1", None, "NA"]}),
        ("a,b", {"a": [], "b": []}),
        (f"a,b\n{'x' * 2**21},1\n", {"a": ["x" * 2**21], "b": ["1"]}),
    ],
    ids=["quotes", "one column", "no rows", "a long row"],
)
def test_a_csv_request_keeps_its_cells(text, expected):
    assert pa.table(csv_requests.as_text(text.encode())).to_pydict() == expected


def test_predict_counts_what_the_model_makes_of_a_cell():
    features = [replace(WORDS, name="words"), category("false", "true", value_type="boolean"), column_of("n", "number")]
    given = pa.table({"words": [["a", "new", "b"], None], "c": ["Yes", "NA"], "n": ["n/a", "1"]})
    counts = imputed_counts.by_kind(imputed_counts.count(features, given))
    assert counts == {"filled": {"words": 1, "c": 1, "n": 1}, "unknown": {"words": 1}, "cut": {"words": 1}}
