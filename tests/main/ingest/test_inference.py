"""How a CSV file's layout and its columns' types are found. No Spark: test_files.py reads whole files."""

from datetime import datetime

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trimtab.ingest.sources.source_table import Conventions
from trimtab.ingest.sources.text.cell_profiles import Profile
from trimtab.ingest.sources.text.column_roles import role_of
from trimtab.ingest.sources.text.column_types import Typing
from trimtab.ingest.sources.text.csv_layout import find_layout, with_dialect
from trimtab.serving.columns import ColumnError
from trimtab.serving.kinds.column import column_of
from trimtab.serving.spellings import respelled, standard
from trimtab.spec.encodings import encoding_of
from trimtab.spec.pipeline import Pipeline

ROWS = "1,Ann,2.5\n2,Bo,3\n3,Cy,4\n"
NAMES = ["id", "name", "x"]


def layout_of(text, columns=None, **options):
    return find_layout(text, with_dialect(text, options), columns)


@pytest.mark.parametrize(
    ("text", "names", "above"),
    [
        ("id;name;x\n1;Ann, B, C, D;2,5\n2;Bo, C, D, E;3,5\n", NAMES, 0),
        ("a;b\n1,5;2,5\n3,5;4,5\n", ["a", "b"], 0),
        ("id,tags\n1,a;b\n2,c;d\n", ["id", "tags"], 0),
        ("Sales, north, 2024\na;b\n" + "1,5;2,5\n3,5;4,5\n" * 5, ["a", "b"], 1),
        ("id,vector\n" + "1,1;2;3;4;5\n" * 9, ["id", "vector"], 0),
        ("text\ty\n" + "a, b, c, d\t1\n" * 9, ["text", "y"], 0),
        ("'id','name','x'\n1,'Ann, B',2\n", NAMES, 0),
        ('"id", "name", "x"\r\n' + ROWS, NAMES, 0),
        ("sep=|\nid|name|x\n1|a,b,c,d|2\n", NAMES, 1),
        ("Report,,\n,,\nBy:,Ann,today\nRows,3\nid,name,x\n" + ROWS, NAMES, 3),
        ("# made by a script, in May, 2024\nid,name,x\n" + ROWS, NAMES, 1),
        ("who,,size\nid,name,x\n" + ROWS, NAMES, 1),
        ("who,who,size\nid,name,x\n" + ROWS, NAMES, 1),
        ("id,name,x\n0,Di\0,1\n" + ROWS, NAMES, 0),
        ("id,name,x,\n" + ROWS, NAMES, 0),
        (",name,x\n" + ROWS, ["_c0", "name", "x"], 0),
        ("id,,x\n" + ROWS, ["id", "_c1", "x"], 0),
        ("a,,c\nu,v,w\nx,y,z\n", ["a", "_c1", "c"], 0),
        ("x,name,X\n" + ROWS, ["x0", "name", "X2"], 0),
        ("2023,name,2024\n" + ROWS, ["2023", "name", "2024"], 0),
        ("colour\nred\nblue\n", ["colour"], 0),
    ],
)
def test_the_header_is_found_below_titles(text, names, above):
    layout = layout_of(text)
    assert (layout.names, len(layout.above), layout.units) == (names, above, None)


def test_a_row_that_may_be_units_is_skipped_only_when_asked():
    with pytest.raises(ColumnError, match=r"units or data: ',,kg'.*unitRow: true"):
        layout_of("id,name,x\n,,kg\n" + ROWS)
    assert layout_of("id,name,x\n,,kg\n" + ROWS, unitrow=True).units == ["", "", "kg"]
    assert layout_of("id,name,x\nNA,Di,unknown\n" + ROWS).units is None
    for options in ({"header": True}, {"skiprows": 0}, {"unitrow": False}):
        assert layout_of("id,name,x\n,,kg\n" + ROWS, **options).units is None


def test_columns_name_a_file_with_no_header():
    assert (layout_of(ROWS, NAMES).names, layout_of(ROWS, NAMES).header) == (NAMES, None)
    assert layout_of("ID,Name,X\n" + ROWS, NAMES).header
    assert layout_of("a,b,c\n" + ROWS, NAMES, header=True).names == NAMES
    assert layout_of("a,b,c\n" + ROWS, NAMES, skiprows=1).above == [["a", "b", "c"]]
    assert layout_of(ROWS).header_is_like_data and layout_of("e,x\np,x\ne,b\n").header_is_like_data
    for text, columns, message in [
        (ROWS, NAMES[:2], "has 3 cells in a row, but columns has 2 names"),
        (ROWS, [*NAMES, "y"], "has 3 cells in a row, but columns has 4 names"),
        (ROWS, ["a", "b", "A"], "'a' twice"),
        ("a,b,c\n" + ROWS, NAMES, "seems to have a header"),
    ]:
        with pytest.raises(ColumnError, match=message):
            layout_of(text, columns)


def chosen(cells, role="inferred", other=(), separator=",", known=(), units=(), **options):
    """The type and standard text of a column that arrives a cell at a time, beside an `other`; and the notes."""
    profiles = {"x": Profile(), "other": Profile()}
    for name, values in (("x", cells), ("other", other)):
        for cell in values:
            part = Profile()
            part.add(pa.array([cell]))
            profiles[name].merge(part)
    settings = {
        "category": {"features": {"x": "category", "other": None}},
        "number": {"features": {"x": "number", "other": None}},
        "class": {"label": "x"},
        "unused": {"exclude": ["x"]},
        "text": {"source": {"path": "a", "sql": "SELECT trim(x), other, y FROM source"}},
    }.get(role, {})
    pipeline = Pipeline(**{"name": "a", "source": "a", "label": "y", "task": "classification", **settings})
    assert role_of(pipeline, "x") == role
    typing = Typing(pipeline, options, Conventions(dict(known), units=dict(units)), separator, profiles)
    typing._merges_codes = lambda _: False
    sql, spelling = typing.choose("x")
    return sql, standard(pa.array(cells), spelling).to_pylist() if sql != "string" else cells, " ".join(typing.notes)


@pytest.mark.parametrize(
    ("cells", "context", "sql", "text"),
    [
        (["1", "NA", "-2"], {}, "bigint", None),
        (["1", "2.5", "1e3", "-inf"], {}, "double", None),
        (["1.234", "5.678"], {}, "double", None),
        (["1" * 19], {}, "string", None),
        (["1,5", "2"], {}, "double", ["1.5", "2"]),
        (["1,234,567", "12,34,567", "8"], {}, "bigint", ["1234567", "1234567", "8"]),
        (["1\xa0234,5", "1'000", "\u22123"], {}, "double", ["1234.5", "1000", "-3"]),
        (["1,234"], {"other": ["0.5"]}, "bigint", ["1234"]),
        (["1.234"], {"other": ["0,5"], "separator": ";"}, "bigint", ["1234"]),
        (["1,234"], {"decimal": ","}, "double", ["1.234"]),
        (["1.234"], {"decimal": ".", "separator": ";"}, "double", None),
        (["1,234"], {"role": "unused"}, "string", None),
        (["12 EUR", "3,5 EUR"], {}, "double", ["12", "3.5"]),
        (["0", "12%", "-3.5 %"], {"units": {"x": "%"}}, "double", ["0", "12", "-3.5"]),
        (["12"], {"units": {"x": "kg"}}, "bigint", None),
        (["8GB", "1TB"], {"role": "category"}, "string", None),
        (["8GB", "1TB"], {"role": "unused"}, "string", None),
        (["1", "NA"], {"nullvalue": ""}, "bigint", None),
        (["1", "NA"], {"nullvalue": "", "role": "class"}, "string", None),
        (["01", "02"], {"role": "category"}, "string", None),
        (["01", "02"], {"role": "class"}, "string", None),
        (["1", "2"], {"role": "category"}, "bigint", None),
        (["1,5"], {"role": "text"}, "string", None),
        (["1.234"], {"known": {"x": "comma", "z": "number"}, "separator": ";"}, "bigint", ["1234"]),
        (["01/02/2024"], {"known": {"x": "day-first", "z": "month-first"}}, "date", ["2024-02-01"]),
        (["on", "off", "no"], {"role": "class"}, "string", None),
        (["yes", "no", "off"], {"role": "category"}, "string", None),
        (["true", "false", "none"], {"role": "class"}, "string", None),
        (["true", "false"], {"role": "class"}, "boolean", None),
        (["10-20-10", "5-10-15"], {"role": "category"}, "string", None),
        (["4G", "5G"], {}, "string", None),
        (["yes", "no"], {}, "string", None),
        (["Y", "N", "F"], {}, "string", None),
        (["yes", "no"], {"role": "number"}, "boolean", ["true", "false"]),
        (["yes", "FALSE", "1", "0"], {}, "boolean", ["true", "false", "true", "false"]),
        (["01/02/2024", "13/02/2024"], {}, "date", ["2024-02-01", "2024-02-13"]),
        (["01/02/2024"], {"other": ["12/31/2024"]}, "date", ["2024-01-02"]),
        (["1/2/99"], {"dateformat": "d/M/yy"}, "date", ["1999-02-01"]),
        (["01/02/2024"], {"role": "unused"}, "string", None),
        (["31/02/2024"], {}, "string", None),
        (["5-Mar-24 12:00 PM", "6 March 2024"], {}, "timestamp", ["2024-03-05 12:00:00", "2024-03-06"]),
    ],
)
def test_a_columns_type_follows_from_all_its_cells(cells, context, sql, text):
    assert chosen(cells, **context)[:2] == (sql, text or cells)


@pytest.mark.parametrize(
    ("cells", "context", "message"),
    [
        (["1,234", "5"], {}, "such as '1,234'.*decimal"),
        (["5", "1.234"], {"separator": ";"}, "such as '1.234'.*decimal"),
        (["01/02/2024"], {}, "such as '01/02/2024'.*dateFormat: dd/MM/yyyy} or {dateFormat: MM/dd/yyyy"),
        (["24/01/31"], {}, "dd/MM/yy} or {dateFormat: yy/MM/dd"),
        (["32%", "0.51"], {}, "different units: '0.51' beside '32%'.*source.sql"),
        (["6000", "5 kg"], {"role": "number"}, "different units: '5 kg' beside '6000'"),
        (["$5.5m", "$600000"], {}, r"different units: '\$5.5m' beside '\$600000'"),
        (["1 kg", "500 g"], {}, "'1 kg' beside '500 g'"),
        (["$5", "€5"], {}, "'.5' beside '€5'"),
        (["32%"], {"units": {"x": ""}}, "'32%' beside bare numbers in the training data"),
        (["5 lb"], {"units": {"X": "kg"}}, "'5 lb' beside kg in the training data"),
    ],
)
def test_what_can_be_read_in_two_ways_names_the_value_and_the_option(cells, context, message):
    with pytest.raises(ColumnError, match=message):
        chosen(cells, **context)


@pytest.mark.parametrize(
    ("cells", "note"),
    [
        (["1", "2", "about 3"], "mostly numbers or dates: 'about 3' is neither"),
        (["1.5", "2,5"], "not all written in one way"),
        (["12%"], "without the %"),
        (["1", "#DIV/0!"], "'#DIV/0!' count as missing"),
        (["10-20-10", "5-10-15"], "If '10-20-10' is a code"),
        (["2024-01-01", "0000-00-00"], "'0000-00-00' count as missing"),
        (["01234"], "If '01234' is a code"),
    ],
)
def test_a_guess_that_may_be_wrong_is_said(cells, note):
    assert note in chosen(cells)[2]


@settings(max_examples=40)
@given(st.decimals(-(10**9), 10**9, places=2), st.datetimes(datetime(1900, 1, 1), datetime(2999, 1, 1)))
def test_spellings_give_back_the_value(number, time):
    point = f"{number:,}"
    for text, spelling in ((point, "point"), (point.translate(str.maketrans(",.", ".,")), "comma")):
        assert standard(pa.array([text]), spelling)[0].as_py() == str(number)
    for form, spelling in (("%m/%d/%Y %I:%M:%S %p", "month-first"), ("%d.%m.%Y, %H:%M:%S", "dotted")):
        assert standard(pa.array([f"{time:{form}}"]), spelling)[0].as_py() == f"{time:%Y-%m-%d %H:%M:%S}"


def test_a_served_model_reads_text_as_its_source_spelt_it_and_guesses_nothing():
    cells = pa.array(["1,234", "2,5", "-", "x"])
    assert respelled(cells, "number", "comma").to_pylist() == ["1.234", "2.5", None, "x"]
    assert respelled(cells, "number").to_pylist() == ["1,234", "2.5", None, "x"]


def test_roles_follow_the_pipeline_file_whatever_the_case():
    sql = "SELECT s.*, to_date(s.`the day`, 'd.M.y') AS day FROM source s WHERE age > 1 AND mark != '-'"
    pipeline = Pipeline(name="a", source={"path": "d", "sql": sql}, label="y", task="regression", exclude=["id"])
    roles = [role_of(pipeline, name) for name in (" Y", "The Day", "mark", "age", "ID", "ag")]
    assert roles == ["number", "text", "text", "query", "unused", "inferred"]


@pytest.mark.parametrize(
    ("role", "conditions"),
    [
        ("text", ["try_to_timestamp(concat(t, ' ', s.d), 'dd/MM/yyyy HH:mm') > now()", "lpad(d, 9) = t"]),
        ("text", ["locate(')', `d`) > 0", "t || d = u", "coalesce(d, t) || t = u", "cast(d AS string) = t"]),
        ("text", ["d = '16GB'", "'2006/12/16' <= d", "d NOT IN ('1', '8GB')", 'd = "8GB"', "d = :size", "(d) = 'a'"]),
        ("text", ["CASE d WHEN '8GB' THEN true END", "nvl(d, 'none') = t", "d IS NOT DISTINCT FROM '8GB'"]),
        ("text", ["t IN (SELECT upper(e) FROM (SELECT d AS e FROM source))", "d BETWEEN '1GB' AND '2GB'"]),
        ("text", ["CASE WHEN u THEN d ELSE 'none' END = t", "d RLIKE t", "position('G' IN d) > 0", "d ?? unknown ("]),
        (
            "query",
            ["year(d) = 2024", "d > '16/12/2006'", "CASE d WHEN 1 THEN 'one' END = t", "cast(d AS date) > now()"],
        ),
        ("query", ["d > 1 AND t = 'a'", "d >= '2024-01-31'", "d IN ('1', '2.5')", "date_format(d, 'E') = 'Mon'"]),
        ("query", ["d > 1 -- upper(d)", "d > 1 AND t = 'upper(d)'", "if(d > 1, 'a', 'b') = t", "d IS NULL"]),
    ],
)
def test_a_column_stays_text_where_the_query_may_treat_it_so(role, conditions):
    for condition in conditions:
        source = {"path": "a", "sql": f"SELECT y FROM source s WHERE {condition}", "params": {"size": "8GB"}}
        assert role_of(Pipeline(name="a", source=source, label="y", task="regression"), "d") == role, condition


def test_a_renamed_column_has_the_role_of_its_new_name():
    source = {"path": "a", "sql": "SELECT region AS y, zip AS area, count(*) OVER () AS n FROM source"}
    pipeline = Pipeline(name="a", source=source, label="y", task="classification", features={"area": "category"})
    assert [role_of(pipeline, name) for name in ("region", "zip", "other")] == ["class", "category", "unused"]


def test_plain_numbers_are_text_only_where_the_query_takes_them_apart():
    source = {"path": "a", "sql": "SELECT concat(year, '-', month) AS at, left(zip, 2) AS area, y FROM source"}
    pipeline = Pipeline(name="a", source=source, label="y", task="regression")
    assert [role_of(pipeline, name, is_plain=True) for name in ("month", "zip")] == ["query", "text"]


@pytest.mark.parametrize(
    ("spelling", "cell", "key"), [("day-first", "31/01/2024", "2024-01-31"), ("switch", "No", "no")]
)
def test_a_served_category_takes_its_values_as_the_source_had_them(spelling, cell, key):
    feature = column_of("c", "category", "text", fill=0, values=[key], stored_as="int32", spelling=spelling)
    assert feature.raw(pd.Series([cell, key, None])).to_pylist() == [key, key, None]


def test_a_test_set_in_another_format_does_not_get_the_sources_columns():
    source = {"path": "a.csv", "columns": ["x", "y"], "test": {"path": "b", "format": "parquet"}}
    assert (
        Pipeline(name="a", source=source, label="y", task="regression").source.tables()["source.test"].columns is None
    )


def test_windows_1252_is_assumed_only_for_western_text():
    for text in ("ação, 5 €", "5 °C", "Müller, Köln, Straße", "m² µg"):
        assert encoding_of(text.encode("cp1252")) == "cp1252"
    for text, encoding in (("Москва", "cp1251"), ("カタカナ", "shift_jis"), ("北京", "gbk")):
        with pytest.raises(UnicodeError):
            encoding_of(text.encode(encoding))
    assert encoding_of("id,name\n1,Ann\n".encode("utf-16-be")) == "utf-16-be"
