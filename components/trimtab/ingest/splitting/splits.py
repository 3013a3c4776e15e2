"""Gives each row its id, its place in the order, and its split."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from trimtab.dataset.format.layout import ROW_ID, SPLITS
from trimtab.errors import InputError
from trimtab.ingest.baseline import baseline_of
from trimtab.ingest.fitting.statistics import SPLIT
from trimtab.ingest.labels import lacks_every_label, values_of
from trimtab.ingest.selection import Selected, find_column, for_arrow, is_missing
from trimtab.ingest.slates import slate_key
from trimtab.ingest.sources.test_set import place_in_test
from trimtab.ingest.spark.names import at, positional
from trimtab.ingest.splitting import ordering
from trimtab.ingest.splitting.given_split import split_by_column, split_column
from trimtab.ingest.splitting.keyed_split import split_by_key, time_key
from trimtab.runs.summary import GROUP_COLUMN, baseline_columns
from trimtab.serving.encoder import SLATE
from trimtab.spec.pipeline import Pipeline
from trimtab.spec.source import TEST


def check_splits(source: DataFrame, selected: Sequence[Selected], pipeline: Pipeline, test: DataFrame | None) -> None:
    """Finds the mistakes that the columns' names and types show."""
    _split_key(source, pipeline)
    split_column(source, pipeline)
    for rows in filter(None, (source, test)):
        _positional(rows, selected, pipeline, rows is test)
    if test:
        for column in selected:
            place_in_test(test, column, source.schema[column.index])


def with_splits(
    source: DataFrame,
    selected: Sequence[Selected],
    pipeline: Pipeline,
    test: DataFrame | None,
    say: Callable[[str], None],
    also: Collection[int] = (),
    added: Collection[str] = (),
) -> DataFrame:
    """The selected columns and those at `also`, under their positional names. A dropped row has a negative split.

    The rows also have `_baseline`, `_slate` and `_group` under `baseline`, `ranking` and `split.group`. The last
    columns, named in `added`, do not count towards a row's id.
    """
    seed, shuffle = pipeline.seed, pipeline.materialize.shuffle
    lacks = [
        F.when(is_missing(F.col(at(column.index)), column), -1 - index)
        for index, column in sorted(enumerate(selected), key=lambda pair: not pair[1].is_label)
        if column.missing == "drop"
    ]
    lacks = [F.when(lacks_every_label(selected), -len(selected)), *lacks] if pipeline.labels else lacks
    read = {index: for_arrow(F.col(at(index)), source.schema[index].dataType) for index in also}
    read = {column.index: values_of(column, source.schema[column.index].dataType) for column in selected} | read
    values = [column.alias(at(index)) for index, column in read.items()]

    carried = [ROW_ID, ordering.FIRST_ID, ordering.ORDER, *_extras(pipeline)]

    def finished(rows: DataFrame, split: Column, group: Column) -> DataFrame:
        groups = [F.coalesce(group, ROW_ID).alias(GROUP_COLUMN)] if pipeline.split.group else []
        return rows.select(*carried, F.coalesce(*lacks, split).alias(SPLIT), *values, *groups)

    shares = pipeline.split.validation, 0.0 if test else pipeline.split.test
    split = ordering.split_index(seed, *shares)
    kept = positional(source).where(F.coalesce(*lacks, F.lit(0)) == 0)
    if (fold := split_column(source, pipeline)) is not None:
        split = split_by_column(kept, fold, pipeline)
    if keyed := _split_key(source, pipeline):
        place, index, key = keyed
        if pipeline.split.time:
            _refuse_unreadable_times(kept, index, key, source.schema[index].dataType, place)
            split = F.lit(-1 - len(selected))
        elif alone := kept.where(key.isNull()).count():
            say(f"{place} is missing in {alone:,} rows. Each of them counts as a group of its own.")
        split = F.coalesce(split_by_key(kept, key, *shares, place), split)

    def identified(rows: DataFrame, apart: str = "") -> DataFrame:
        width = sum(name not in added for name in rows.columns)
        rows = _positional(rows, selected, pipeline, bool(apart))
        return ordering.with_ids(rows, seed, shuffle, apart, width, "" if apart or fold is None else at(fold))

    rows = finished(identified(source), split, keyed[2] if keyed else F.col(ROW_ID))
    if not test:
        return rows
    places = {column.index: place_in_test(test, column, source.schema[column.index]) for column in selected}
    places |= {index: test.columns.index(source.columns[index]) for index in also}
    group = F.col(ROW_ID)
    if pipeline.split.group:
        with suppress(InputError):  # A ready test set need not have the column.
            group = (_split_key(test, pipeline) or (group,))[-1]
    renamed = [F.col(at(old)).alias(at(new)) for new, old in places.items()]
    held_out = identified(test, TEST).select(*carried, *renamed, group.alias(GROUP_COLUMN))
    return rows.union(finished(held_out, F.lit(SPLITS.index("test")), F.col(GROUP_COLUMN)))


def _positional(rows: DataFrame, selected: Sequence[Selected], pipeline: Pipeline, is_test: bool = False) -> DataFrame:
    """Under positional names, and with the columns that `_extras` names."""
    result = positional(rows)
    pairs = zip(pipeline.by_label, (column for column in selected if column.is_label), strict=True)
    if values := [baseline_of(rows, one.baseline, label, is_test) for one, label in pairs if one.baseline]:
        result = rows.select("*", *values).toDF(*result.columns, *baseline_columns(pipeline).values())
    if pipeline.ranking:
        result = result.withColumn(SLATE, slate_key(rows, pipeline.ranking, pipeline.seed, is_test))
    return result


def _extras(pipeline: Pipeline) -> list[str]:
    return [*baseline_columns(pipeline).values()] + [SLATE] * bool(pipeline.ranking)


def dropped_counts(splits: Counter[int], selected: Sequence[Selected], pipeline: Pipeline) -> dict[str, int]:
    """Rows dropped, by the first column that they lack. Those that lack all of several labels are under all names."""
    names, dropped = [*(column.name for column in selected), str(pipeline.split.time)], Counter[str]()
    names[-2] = " and ".join(one.label for one in pipeline.by_label)
    for split, count in sorted(splits.items()):
        if split < 0:
            dropped[names[-1 - split]] += count
    return dict(dropped)


def row_counts(splits: Counter[int], selected: Sequence[Selected], pipeline: Pipeline) -> dict[str, int]:
    total, kept = splits.total(), {name: splits[index] for index, name in enumerate(SPLITS)}
    has_test = bool(pipeline.source.test)
    if total == (kept["test"] if has_test else 0):
        where = "source.path" if pipeline.source.path else "the table"
        window = ", source.window and the run's as_of" if pipeline.source.window else ""
        raise InputError(f"source: it has no rows. Check {where}{window}, and any filter in source.sql.")
    if not any(kept.values()):
        [(name, _)] = Counter(dropped_counts(splits, selected, pipeline)).most_common(1)
        raise InputError(f"source: all {total:,} rows were dropped, most for a missing '{name}'. Check that column.")
    for name in SPLITS[:2]:
        if not kept[name] and pipeline.split.column:
            raise InputError(
                f"split.column: '{pipeline.split.column}' is '{name}' in none of the {sum(kept.values()):,} rows that "
                "are kept. Training needs both train and validation rows: mark some in source.sql."
            )
        if not kept[name]:
            raise InputError(
                f"split: none of the {sum(kept.values())} rows fell into the {name} split. "
                "Use more rows, or give that split a larger share."
            )
    if has_test and not kept["test"]:
        raise InputError(f"{TEST}: it has no rows with a label. Check it, and any filter in source.sql.")
    return {"source": total, "dropped": total - sum(kept.values()), **kept}


def _split_key(source: DataFrame, pipeline: Pipeline) -> tuple[str, int, Column] | None:
    """For a split by time or group: words for its column, the column's place, and the key to cut by."""
    setting = "split.time" if pipeline.split.time else "split.group"
    if not (name := pipeline.split.time or pipeline.split.group):
        return None
    table = "the result of source.sql" if pipeline.source.sql else "the source"
    index = find_column(setting, name, source.columns, table)
    column = source.schema[index]
    if pipeline.split.time:
        key = time_key(F.col(at(index)), column)
    else:
        key = ordering.group_key(T.StructField(at(index), column.dataType), pipeline.seed)
    return f"{setting}: '{column.name}'", index, key


def _refuse_unreadable_times(rows: DataFrame, index: int, key: Column, kind: T.DataType, place: str) -> None:
    if isinstance(kind, T.StringType) and (odd := rows.where(key.isNull() & (F.trim(at(index)) != "")).first()):
        raise InputError(
            f"{place} holds '{odd[index]}', which is not a time such as 2026-03-01 14:30. "
            "Convert it with to_timestamp in source.sql."
        )
