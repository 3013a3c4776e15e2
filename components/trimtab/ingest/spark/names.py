"""Keeps users' column names, which may hold dots, spaces or backticks, from being read as Spark syntax."""

from pyspark.sql import DataFrame


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def at(index: int) -> str:
    """The name that `positional` gives a column."""
    return f"c{index}"


def positional(frame: DataFrame) -> DataFrame:
    return frame.toDF(*map(at, range(len(frame.columns))))
