"""Settings that decide which rows are read, and how they are split."""

import datetime
import re
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from trimtab.spec import durations
from trimtab.spec.section import Scalar, Section


class Table(Section):
    """Files that Spark reads as one table. A plain string stands for `path`."""

    path: str = Field(min_length=1)
    """A file, folder, glob or URI. A relative path is relative to the pipeline file."""
    format: str | None = None
    """`csv`, `json`, `parquet` or any other Spark format. Default: detected from the file names."""
    options: dict[str, Scalar] = {}
    """Passed to Spark's reader."""
    columns: list[str] | None = Field(default=None, min_length=1)
    """The columns' names, for a CSV file with no header."""

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value


class Source(Table):
    """Where the rows come from."""

    views: dict[str, Table] = {}
    """Other tables for `sql`, by name. Each is a path, or a mapping with `path`, `format` and `options`."""
    sql: str | None = None
    """A Spark SQL query over `source` and the views. Its result is what is split and trained on."""
    params: dict[str, Scalar | datetime.datetime | datetime.date] = {}
    """Values for `:name` markers in `sql`. They are bound as parameters, never pasted into the text."""
    window: str | None = Field(default=None, pattern=durations.PATTERN)
    """Minutes, hours, days or weeks, such as `30d`. Binds `:end` to the run's `as_of`, and `:start` that far back."""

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
        return {**values, "start": as_of - durations.parse_duration(self.window, "source.window"), "end": as_of}

    def tables(self) -> dict[str, Table]:
        """Every table, by its name in SQL."""
        return {"source": self, **self.views}


def _with_zone(value: Any) -> Any:
    return value.replace(tzinfo=datetime.UTC) if isinstance(value, datetime.datetime) and not value.tzinfo else value


class Spark(Section):
    """The Spark session of the materialize step."""

    master: str = "local[*]"
    """Spark's master URL."""
    conf: dict[str, Scalar] = {}
    """Spark settings, such as `spark.driver.memory`."""


class Split(Section):
    """Shares of rows held out. A row's split follows from the seed and its id, so shares are approximate."""

    validation: float = Field(default=0.1, gt=0, lt=1)
    """Rows that choose the best model and judge parity."""
    test: float = Field(default=0.1, ge=0, lt=1)
    """Rows that are only reported on."""

    @model_validator(mode="after")
    def _leaves_training_rows(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError("validation and test leave no rows to train on. Keep their sum below 1")
        return self


class Materialize(Section):
    """How the datasets are written."""

    shuffle: bool = True
    """Shuffles all rows once, in Spark. `false` keeps the source's order."""
