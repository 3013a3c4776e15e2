"""Untidy files, through Spark. What needs no Spark is in test_inference.py."""

import gzip
import json
from datetime import date, datetime

import pytest
from pyspark.sql import functions as F

from support.projects import AS_OF, materialized, project, table, whole
from trimtab import InputError, open_dataset
from trimtab.cli.tables import show_check
from trimtab.ingest.sources.reading import read_rows
from trimtab.ingest.sources.source_table import Conventions, first_place
from trimtab.ingest.sources.text.files import read_text_files
from trimtab.preflight.source import describe
from trimtab.spec.loading import load_pipeline

CLEAN = """\
id,näme,amount,day,at,active,y
1,José,1234.5,2024-01-15,2024-01-15 10:30:00,true,yes
2,"Smith, A",0.25,2024-02-01,2024-02-01 15:00:00,false,no
3,Zoë €,-7.125,2024-03-20,2024-03-20 00:05:09,true,yes
4,Ann,,2024-12-02,2024-12-02 23:59:59,false,no
"""
TYPES = ["bigint", "string", "double", "date", "timestamp", "boolean", "string"]
ROWS = [
    (1, "José", 1234.5, date(2024, 1, 15), datetime(2024, 1, 15, 10, 30), True, "yes"),
    (2, "Smith, A", 0.25, date(2024, 2, 1), datetime(2024, 2, 1, 15), False, "no"),
    (3, "Zoë €", -7.125, date(2024, 3, 20), datetime(2024, 3, 20, 0, 5, 9), True, "yes"),
    (4, "Ann", None, date(2024, 12, 2), datetime(2024, 12, 2, 23, 59, 59), False, "no"),
]
GERMAN = """\
sep=;
Umsätze, 2024;;;;;;;

id;näme;amount;day;at;active;y;
;;EUR;;;;;
1;José;1.234,5;15.01.2024;15.01.2024 10:30;TRUE;yes;
2;Smith, A;0,25;01.02.2024;01.02.2024 15:00;FALSE;No;
;;;;;;;
3;Zoë €;7,125-;20.03.2024;20.03.2024 00:05:09;TRUE;YES;
4;Ann;#NV;02.12.2024;02.12.2024 23:59:59;FALSE;no;
Summe;;1.227,625;;;;;
"""
AMERICAN = """\
Sales by "customer"
Exported:\t2024-12-03
id \t näme\tamount\tday\tat\tactive\ty
1\tJosé\t$1,234.50\t1/15/2024\tJan 15, 2024 10:30 AM\tY\tyes
2\t"Smith, A"\t$0.25\t2/1/2024\tFeb 1, 2024 3:00 PM\tN\tno
  \n3\tZoë €\t($7.125)\t3/20/2024\tMar 20, 2024 12:05:09 AM\ttrue\tyes
4\tAnn\t?\t12/2/2024\tDec 2, 2024 11:59:59 PM\tfalse\tno"""
HEADER, *LINES = CLEAN.splitlines(keepends=True)
NAMES = HEADER.strip().split(",")


def read(spark, folder, content, name="data.csv", source=None, **settings):
    file = project(folder, source={"path": name, **(source or {})}, **settings)
    if content is not None:
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    found = read_rows(spark, load_pipeline(file), AS_OF, [].append)
    return found.rows, found.source


def values(rows):
    return [tuple(row.values()) for row in rows.toArrow().to_pylist()]


@pytest.mark.parametrize(
    ("content", "name", "source", "skipped"),
    [
        (
            GERMAN.replace("\n", "\r\n").encode("cp1252"),
            "data.csv",
            {"options": {"unitRow": True, "totalRows": "Summe"}},
            {"lines above the header": 2, "empty rows": 1, "rows of units": 1, "total rows": 1},
        ),
        (
            AMERICAN.replace("\n", "\r\n").encode("utf-16"),
            "data [1], final.csv",
            {},
            {"lines above the header": 2},
        ),
        (
            gzip.compress((CLEAN + HEADER).replace("\n", "\r").encode("utf-8-sig")),
            "d.csv.gz",
            {},
            {"repeated headers": 1},
        ),
        (
            "".join(["\ufeff", *LINES[:2], "# a remark\n5,too,short\n", *LINES[2:]]),
            "data.csv",
            {"columns": NAMES, "options": {"comment": "#", "mode": "dropMalformed"}},
            {"comment lines": 1, "malformed rows": 1},
        ),
    ],
    ids=["german excel", "american unicode text", "joined and compressed", "no header"],
)
def test_an_untidy_file_gives_the_clean_table_and_counts_what_it_skips(spark, tmp_path, content, name, source, skipped):
    rows, source = read(spark, tmp_path, content, name, source)
    assert rows.dtypes == list(zip(NAMES, TYPES, strict=True))
    assert [(*row[:4], row[4].replace(tzinfo=None), *row[5:]) for row in values(rows)] == ROWS
    assert source.reading.skipped == skipped
    assert any(note.startswith("Skipped") for note in source.reading.notes)
    if "columns" not in (tmp_path / "pipeline.yaml").read_text():
        assert first_place(source, F.col("amount") < 0)[1] == 2


def test_an_untidy_file_gives_the_clean_files_ids_split_and_order(spark, tmp_path):
    frame = table(300)
    _, clean, _ = materialized(spark, project(tmp_path / "clean", frame))
    file = project(tmp_path / "untidy")
    (file.parent / "data.csv").write_text("Title\n\n" + frame.to_csv(index=False, sep=";", decimal=",") + ";;;;\n")
    _, untidy, _ = materialized(spark, file)
    expected, found = (whole(open_dataset(folder / "train")) for folder in (clean, untidy))
    assert {name: column.tolist() for name, column in found.items()} == {n: c.tolist() for n, c in expected.items()}


def test_a_line_break_and_an_accent_after_the_sample_are_found(spark, tmp_path):
    filler = f'1,{"x" * 1000},5" disk\n' * 1100
    text = f'id,text,y\n{filler}\n2,"two\n\nlines",né\n'
    rows, source = read(spark, tmp_path, text.encode("cp1252"), "{a}.csv")
    assert values(rows)[1099:] == [(1, "x" * 1000, '5" disk'), (2, "two\n\nlines", "né")]
    assert "windows-1252" in source.reading.notes[0]


def test_codes_stay_distinct(spark, tmp_path):
    text = "brand,zip,version,code,month,y\nEsso,01234,1.1,01,01,007\nShell,90210,1.10,1,02,7\nTotal,10115,2,2,12,7\n"
    features = {"zip": "category", "version": "category", "code": None}
    rows, _ = read(spark, tmp_path, text, source={"options": {"totalRows": "none"}}, features=features)
    assert values(rows) == [
        ("Esso", "01234", "1.1", "01", 1, "007"),
        ("Shell", "90210", "1.10", "1", 2, "7"),
        ("Total", "10115", "2", "2", 12, "7"),
    ]
    assert values(read(spark, tmp_path, "0,1\n0,1\n2,3\n", label="1")[0]) == [(0, 1), (2, 3)]


REGIONS, MAIL = "x,y\n1,NA\nNA,EU\n3,APAC\n", "x,y\n1,Spam\n2,spam\n3,SPAM\n4,ham\n"
FIRMS = "firm,size,price,y\nEsso,300,1.5,sell\nTotal,512,undisclosed,buy\nShell,212,2.5,buy\n"
WELLS = "well,lead,zinc,tin,y\nwell-0,<0.5,<0.1,<0.01,ND\nwell-1,0.7,0.2,0.05,1\nwell-2,0.9,0.3,0.02,2\n"
MEANS = "name,count,a,b,y\nAnn,1,2,4,1\nBo,3,4,8,2\nTotal,4,3,6,1.5\n"


@pytest.mark.parametrize(
    ("content", "message", "options", "labels"),
    [
        (REGIONS, "'y' holds 'NA' beside.*'EU'.*nullValue: ''", {"nullValue": ""}, ["NA", "EU", "APAC"]),
        ("x,y\n1,yes\n2,?\n3,no\n", r"'y' holds '\?'.*nullValue: '\?'", {"nullValue": "?"}, ["yes", None, "no"]),
        ("area,y\nNA,a\nEU,b\n", "'area' holds 'NA' beside.*'EU'", {"nullValue": ""}, ["a", "b"]),
        (MAIL, "'SPAM', 'Spam', 'spam'.*classCase: lower", {"classCase": "lower"}, ["spam"] * 3 + ["ham"]),
        ("x,y\n1,é\n2,e\u0301\n3,é.\n", r"may be one: .*'é\.'", {"classCase": "keep"}, ["é", "é", "é."]),
        (FIRMS, r"row 1 \(from 0\).*'Total,512,undisclosed,buy'", {"totalRows": "none"}, ["sell", "buy", "buy"]),
        (WELLS, "'well-0,<0.5,<0.1,<0.01,ND'.*unitRow: false", {"unitRow": False}, ["ND", "1", "2"]),
        (MEANS, "'Total,4,3,6,1.5'.*totalRows: 'Total'", {"totalRows": "Total"}, [1, 2]),
        (MEANS + "Average,2,3,6,1.5\n", r"totalRows: 'Average\|Total'", {"totalRows": "Average|Total"}, [1, 2]),
    ],
    ids=[
        "class NA",
        "class ?",
        "code NA",
        "letter case",
        "period",
        "firm Total",
        "first row",
        "total of means",
        "average",
    ],
)
def test_what_may_be_data_stops_until_the_named_option_settles_it(spark, tmp_path, content, message, options, labels):
    with pytest.raises(InputError, match=message):
        read(spark, tmp_path, content)
    rows, _ = read(spark, tmp_path, content, source={"options": options})
    assert rows.toArrow()["y"].to_pylist() == labels


def test_a_frequent_grade_and_sparks_own_escapes_are_data(spark, tmp_path):
    text = "grade,says,y\n" + 'Average,"a \\"b\\", c",1\n' * 3
    assert values(read(spark, tmp_path, text)[0]) == [("Average", 'a "b", c', 1)] * 3


def test_sql_that_converts_text_itself_still_gets_the_text(spark, tmp_path):
    sql = "SELECT double(replace(replace(x, '.', ''), ',', '.')) AS x, day, y FROM source"
    source = {"sql": sql, "options": {"dateFormat": "dd.MM.yy"}}
    rows, _ = read(spark, tmp_path, "x;day;y\n1.234,5;31.01.24;1\n", source=source, features={"day": None, "x": None})
    assert values(rows) == [(1234.5, date(2024, 1, 31), 1)]


def test_check_describes_the_files_and_a_test_file_is_read_as_its_source_is(spark, tmp_path, capsys):
    (tmp_path / "test.csv").write_text("x;day;code;y\n1.234;01/02/2024;007;a\n")
    file = project(tmp_path, source={"path": "data.csv", "test": "test.csv"}, exclude=["day"])
    (tmp_path / "data.csv").write_text("Title\nx;day;code;y\n;31/01/2024;A1;a\n2,5;01/02/2024;7;b\n")
    pipeline = load_pipeline(file)
    assert values(read_rows(spark, pipeline, AS_OF, [].append).test) == [(1234.0, date(2024, 2, 1), "007", "a")]
    show_check(file, pipeline, {**describe(spark, pipeline), "built": []})
    assert {
        "source: CSV in UTF-8, separated by ';'",
        "x double number",
        "day date not used",
        "x numbers like 1.234,5 1 2.5",
        "day dates like 31/01/2024 0 2024-01-31",
        "source: Skipped: lines above the header 1.",
    } <= {" ".join(line.split()) for line in capsys.readouterr().out.splitlines()}


def test_a_test_set_and_a_view_keep_their_spellings(spark, tmp_path):
    text = "id;preis;gewicht;notiz;day;y\n" + "".join(
        f"{i};1.{200 + i};1,5 kg;;{'2024-01-31' if i else '0000-00-00'};{'ab'[i % 2]}\n" for i in range(40)
    )
    sql = "SELECT preis, rate, gewicht AS kg, y FROM source JOIN rates USING (id)"
    file = project(tmp_path, source={"path": "data.csv", "test": "data.csv", "views": {"rates": "r.csv"}, "sql": sql})
    (tmp_path / "data.csv").write_text(text)
    (tmp_path / "r.csv").write_text("id;rate\n" + "".join(f"{i};{i},5\n" for i in range(40)))
    found = read_rows(spark, load_pipeline(file), AS_OF, [].append)
    expected = (0, 1200, 1.5, None, None, "a")
    assert tuple(found.source.rows.first()) == tuple(found.tables["source.test"].rows.first()) == expected
    assert [found.spelling_of(name) for name in ("PREIS", "rate", "notiz", "kg")] == ["comma", "comma", "", "comma"]
    assert [found.unit_of(name) for name in ("preis", "kg")] == ["", "kg"]


RECORDS = [{"amount": 1234.5, "day": "2024-01-31", "y": "é"}, {"amount": None, "day": "2024-02-01", "y": "NA,][}{"}]
UNTIDY_RECORDS = [
    {"amount": "1,234.5", "day": "31/01/2024", "y": "é"},
    {**RECORDS[1], "amount": "n/a", "day": "1/2/2024"},
]


@pytest.mark.parametrize(
    ("content", "name", "options", "skipped"),
    [
        (("// saved\n" + json.dumps(UNTIDY_RECORDS, indent=1)[:-2] + ",\n]").encode("utf-8-sig"), "[a].json", {}, {}),
        (
            "\r\n\r\n{oops\r\n".join(json.dumps(record, ensure_ascii=False) for record in RECORDS).encode("utf-16"),
            "a.jsonl",
            {"mode": "DROPMALFORMED"},
            {"malformed rows": 1},
        ),
        ("\n".join(json.dumps(record, indent=1) for record in RECORDS), "a.json", {}, {}),
        ("".join(map(json.dumps, RECORDS)), "a.jsonl", {}, {}),
        ("\n".join(json.dumps([record], indent=1) for record in RECORDS), "a.json", {}, {}),
    ],
    ids=["array", "lines", "joined objects", "two in a line", "joined arrays"],
)
def test_untidy_json_gives_the_clean_table(spark, tmp_path, content, name, options, skipped):
    rows, source = read(spark, tmp_path, content, name, {"options": options})
    assert (rows.toArrow().to_pylist(), source.reading.skipped) == (RECORDS, skipped)
    assert first_place(source, F.isnull("amount"))[1] == 1


def test_lists_of_lists_of_objects_are_not_taken_for_joined_arrays(spark, tmp_path):
    record = {"parts": [[{"a": 1}], [{"a": 2}]], "y": "http://a"}
    assert read(spark, tmp_path, json.dumps([record]), "a.json")[0].toArrow().to_pylist() == [record]


def test_files_that_only_spark_can_list_are_sampled_through_it(spark, tmp_path):
    (tmp_path / "a.csv").write_bytes("x;y\n1,5;é\n".encode("cp1252"))
    (tmp_path / "b.csv").write_text("x;y\n2;e\n")
    pipeline = load_pipeline(project(tmp_path, source="*.csv"))
    found = read_text_files(spark, pipeline, pipeline.source, "csv", str(tmp_path / "*.csv"), [], Conventions())
    assert sorted(values(found.rows)) == [(1.5, "é"), (2, "e")]


def test_files_in_two_encodings_are_refused(spark, tmp_path):
    (tmp_path / "a.csv").write_bytes("x,y\n1,é\n".encode())
    (tmp_path / "b.csv").write_bytes("x,y\n1,é\n".encode("cp1252"))
    with pytest.raises(InputError, match=r"not UTF-8.*while other lines are"):
        read(spark, tmp_path, None, "*.csv")


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("".join(LINES), "data.csv", "seems to have no header.*`columns`"),
        (CLEAN + "\n(4 rows)\n", "data.csv", r"data.csv: row 4 \(from 0\) does not have 7 cells.*'\(4 rows\)'"),
        ('x,y\n1,a\n2,"b\n3,c\n4,d\n', "data.csv", r"row 1 \(from 0\) opens a quote that is not closed"),
        ("x,y\n1,é\n".encode() + b"2,\xe9\n", "data.csv", "neither UTF-8 nor Windows-1252 throughout.*encoding"),
        (b"PK\x03\x04....", "data.csv", "Excel workbook"),
        ('x,y\n1,"a\n2,b\n3,"c d\n4,e\n', "data.csv", "a quote is not closed.*near 'a.*quote: ''"),
        ('x,y\n1,5" disk\n2,"b\n3,c\n4,d\n', "data.csv", r"row 1 \(from 0\) opens a quote"),
        ('{"y": 1}\n{"y": 2\n', "data.jsonl", r"row 1 \(from 0\) is not a JSON object"),
    ],
    ids=[
        "no header",
        "footer",
        "open quote",
        "two encodings",
        "workbook",
        "two open quotes",
        "open quote and inches",
        "cut object",
    ],
)
def test_what_cannot_be_read_names_the_cause(spark, tmp_path, content, name, message):
    with pytest.raises(InputError, match=message):
        read(spark, tmp_path, content, name)
