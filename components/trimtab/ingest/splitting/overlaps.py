"""Finds held-out rows that are not new to the model, in ways that keeping copies together cannot mend."""

from collections.abc import Iterator, Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from trimtab.dataset.format.layout import SPLITS
from trimtab.ingest.fitting.identifiers import names_an_entity
from trimtab.ingest.fitting.statistics import SPLIT
from trimtab.ingest.selection import Selected
from trimtab.ingest.spark.names import at, positional
from trimtab.ingest.splitting import ordering
from trimtab.spec.pipeline import Pipeline

_LEAST_ENTITIES, _LEAST_ROWS_EACH, _MOST_COLUMNS = 30, 1.5, 5
_LEAST_SHARE, _MOSTLY_DIFFERENT = 0.1, 0.9


def repeated_entities(source: DataFrame, selected: Sequence[Selected], pipeline: Pipeline) -> Iterator[str]:
    """An id that is no feature says that the model is meant for new ones, and a random split does not test that."""
    if pipeline.split.group or pipeline.split.time or pipeline.source.test:
        return
    used = {column.index for column in selected}
    places = [
        index
        for index, field in enumerate(source.schema)
        if index not in used
        and isinstance(field.dataType, T.IntegralType | T.StringType)
        and names_an_entity(field.name)
    ][:_MOST_COLUMNS]
    counts = [part for index in places for part in (F.count(at(index)), F.approx_count_distinct(at(index), 0.02))]
    found = positional(source).agg(*counts).collect()[0] if places else ()
    for index, rows, different in zip(places, found[::2], found[1::2], strict=True):
        if different >= _LEAST_ENTITIES and rows >= _LEAST_ROWS_EACH * different:
            name = source.columns[index]
            yield (
                f"Each '{name}' has about {rows / different:.3g} rows, which fall into different splits, so the scores "
                f"may be far too good for a new one. Set split.group: {name}, or split.time."
            )


def copied_test_rows(rows: DataFrame, selected: Sequence[Selected], pipeline: Pipeline) -> Iterator[str]:
    """`rows` are those of `with_splits`. Where training's own rows repeat, the test rows may do so by chance."""
    if not pipeline.source.test:
        return
    key = ordering.content_hash([rows.schema[at(column.index)] for column in selected])
    trained, tested = (F.count_if(F.col(SPLIT) == SPLITS.index(name)).alias(name) for name in ("train", "test"))
    train, test = F.col("train"), F.col("test")
    sums = F.sum(train), F.count_if(train > 0), F.sum(test), F.sum(F.when(train > 0, test).otherwise(0))
    [[training, different, testing, shared]] = rows.groupBy(key).agg(trained, tested).agg(*sums).collect()
    if different >= _MOSTLY_DIFFERENT * training and shared > _LEAST_SHARE * testing:
        yield (
            f"{shared:,} of the {testing:,} rows of source.test are training rows too, so the test scores are too "
            "good. Take them out of the source."
        )
