"""Settings that decide which rows are read, and how they are split."""

import datetime
import re
from typing import Any, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from trimtab.spec.section import DURATION_PATTERN, Scalar, Section, parse_duration

TEST = "source.test"
"""The test set's name among the tables. No view can have it."""

FILE_FORMATS = ("csv", "json", "parquet", "orc", "avro", "xml", "petastorm", "images")
_TABLE_NAME = re.compile(r"(?!.*\.(csv|tsv|jsonl?|ndjson|parquet|orc|gz)$)[\w`.\"]+", re.I)


class Table(Section):
    """Files, or a table in a catalog or database. A plain string stands for `path`."""

    path: str | None = Field(default=None, min_length=1)
    """A file, folder, glob or URI. A relative path is relative to the pipeline file."""
    table: str | None = Field(default=None, min_length=1)
    """In place of `path`: a table in Spark's catalog or, with `format: jdbc`, in the database."""
    format: str | None = None
    """`csv`, `json`, `parquet`, `delta`, `iceberg`, `petastorm`, `images`, `jdbc` or any other Spark format.
    Default: detected."""
    options: dict[str, Scalar] = {}
    """Passed to Spark's reader; CSV has [more](files.md#options). Where there is no `path`, `${NAME}` in a value
    is taken from the environment."""
    columns: list[str] | None = Field(default=None, min_length=1)
    """The columns' names, for a CSV file with no header."""

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value

    @property
    def is_jdbc(self) -> bool:
        return (self.format or "").lower() == "jdbc"

    def reader_options(self) -> dict[str, Any]:
        """Spark ignores the letter case of their names."""
        return {key.lower(): value for key, value in self.options.items()}

    def check_place(self) -> None:
        if self.path and self.table:
            raise ValueError("path and table are both given. Keep one")
        if not (self.path or self.table) and (not self.format or self.format.lower() in FILE_FORMATS):
            raise ValueError("it does not say where the rows are. Add path, or table")
        if self.columns and not self.path:
            raise ValueError("columns names those of a CSV file. Remove it, and rename columns in sql")
        if self.is_jdbc:
            given = self.reader_options()
            if "url" not in given:
                raise ValueError("jdbc needs the database's address. Add options.url")
            if bool(self.table) + len(given.keys() & {"dbtable", "query"}) != 1:
                raise ValueError("jdbc needs exactly one of table, options.dbtable and options.query")


class Source(Table):
    """Where the rows come from."""

    test: Table | None = None
    """A ready test set, in place of `split.test`. It has the source's `format`, `options`, `columns` and `sql`."""
    views: dict[str, Table] = {}
    """Other tables for `sql`, by name. Each is a path, or a mapping as below."""
    sql: str | None = None
    """A Spark SQL query over `source` and the views. Its result is what is split and trained on."""
    params: dict[str, Scalar | datetime.datetime | datetime.date] = {}
    """Values for `:name` markers in `sql`. They are bound as parameters, never pasted into the text."""
    window: str | None = Field(default=None, pattern=DURATION_PATTERN)
    """Minutes, hours, days or weeks, such as `30d`. Binds `:end` to the run's `as_of`, and `:start` that far back."""

    @field_validator("test", mode="before")
    @classmethod
    def _test_may_name_a_table(cls, value: Any, info: ValidationInfo) -> Any:
        is_table = isinstance(value, str) and not info.data.get("path") and _TABLE_NAME.fullmatch(value)
        return {"table": value} if is_table else value

    @model_validator(mode="after")
    def _tables_can_be_found(self) -> Self:
        for name, table in self.tables().items():
            try:
                table.check_place()
            except ValueError as error:
                raise ValueError(f"{error}" if table is self else f"in {key_of(name)}, {error}") from None
        return self

    @field_validator("views")
    @classmethod
    def _views_have_plain_names(cls, views: dict[str, Table]) -> dict[str, Table]:
        for name in views:
            if not (name.isascii() and name.isidentifier()) or name.lower() == "source":
                raise ValueError(f"'{name}' cannot name a view. Use letters, digits and _, and not 'source'")
        return views

    @model_validator(mode="after")
    def _sql_is_given_where_needed(self) -> Self:
        if not self.sql and (self.views or self.params):
            raise ValueError("views and params have no effect without sql. Add sql, or remove them")
        if self.window and not re.search(r":(start|end)\b", self.sql or ""):
            raise ValueError("window has no effect until sql uses it, as in WHERE day >= :start AND day < :end")
        if self.window and {"start", "end"} & self.params.keys():
            raise ValueError("window gives :start and :end. Remove them from params")
        return self

    def sql_parameters(self, as_of: datetime.datetime) -> dict[str, Any]:
        # A time with no zone would otherwise be taken in the zone of whichever machine runs the step.
        values = {name: _with_zone(value) for name, value in self.params.items()}
        if not self.window:
            return values
        return {**values, "start": as_of - parse_duration(self.window, "source.window"), "end": as_of}

    def tables(self) -> dict[str, Table]:
        """Every table, by its name in SQL; and the test set, which takes the place of `source` there."""
        return {"source": self, **self.views, **({TEST: self._like_source(self.test)} if self.test else {})}

    def _like_source(self, test: Table) -> Table:
        usual = self.format or ("csv" if self.columns else None)
        has_own_format = test.format and usual and test.format.lower() != usual.lower()
        if has_own_format or bool(test.path) != bool(self.path):
            return test
        replaced = set(test.reader_options())
        if test.table or replaced & {"dbtable", "query"}:
            replaced |= {"dbtable", "query"}
        options = {key: value for key, value in self.options.items() if key.lower() not in replaced}
        inherited = {"format": test.format or self.format, "columns": test.columns or self.columns}
        return test.model_copy(update={**inherited, "options": options | test.options})


def key_of(table_name: str) -> str:
    """Where a table stands in the pipeline file."""
    return table_name if table_name in ("source", TEST) else f"source.views.{table_name}"


def _with_zone(value: Any) -> Any:
    return value.replace(tzinfo=datetime.UTC) if isinstance(value, datetime.datetime) and not value.tzinfo else value


class Spark(Section):
    """The Spark session of the materialize step."""

    master: str = "local[*]"
    """Spark's master URL, or `sc://HOST:PORT` for [Spark Connect](spark.md#spark-connect)."""
    conf: dict[str, Scalar] = {}
    """Spark settings, such as `spark.driver.memory`. `${env:NAME}` in a value is taken from the environment."""

    @property
    def is_connect(self) -> bool:
        return self.master.startswith("sc://")


class Split(Section):
    """Shares of rows held out: at random, unless `time`, `group` or `column` is given. Shares are met approximately."""

    validation: float = Field(default=0.1, gt=0, lt=1)
    """Rows that choose the best model and judge parity."""
    test: float = Field(default=0.1, ge=0, lt=1)
    """Rows that are reported on, and that the current model is compared on. Not used where `source.test` is given."""
    time: str | None = None
    """A column of times or numbers. The newest rows are the test split, and those before them validation."""
    group: str | None = None
    """A column, such as a customer's id. Rows with the same value stay in one split."""
    column: str | None = None
    """A column that names each row's split: `train`, `validation` or `test`. It is no feature."""

    @model_validator(mode="after")
    def _has_one_rule(self) -> Self:
        if len(rules := [rule for rule in ("time", "group", "column") if getattr(self, rule)]) > 1:
            raise ValueError(f"{rules[0]} and {rules[1]} are both given. Keep one")
        shares = [key for key in ("validation", "test") if getattr(self, key) != Split.model_fields[key].default]
        if self.column and shares:
            raise ValueError(f"column decides the size of each split. Remove {shares[0]}")
        return self

    @model_validator(mode="after")
    def _leaves_training_rows(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError("validation and test leave no rows to train on. Keep their sum below 1")
        return self


class Materialize(Section):
    """How the datasets are written."""

    shuffle: bool = True
    """Shuffles all rows once, in Spark. `false` keeps the source's order."""
