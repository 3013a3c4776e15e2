"""An encoding that is fitted on the source's first rows, for `trimtab check` to build the models with."""

from collections.abc import Sequence
from functools import reduce
from operator import or_

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from trimtab.errors import InputError
from trimtab.ingest.fitting.heads import fit_labels
from trimtab.ingest.fitting.statistics import MAX_CLASSES, SPLIT, gather
from trimtab.ingest.fitting.unscaled import with_unscaled
from trimtab.ingest.labels import values_of, with_hot_widths
from trimtab.ingest.selection import Selected, is_missing
from trimtab.ingest.spark.names import at, positional
from trimtab.ingest.spark.versions import to_arrow
from trimtab.serving import Encoding, columns
from trimtab.spec.pipeline import Pipeline
from trimtab.store.model_code import needs_unscaled

_ROWS = 2000


class TooFewRows(Exception):
    """The first rows cannot be encoded, which need not hold for all rows."""


def sample_encoding(source: DataFrame, selected: Sequence[Selected], pipeline: Pipeline) -> Encoding:
    """Its vocabularies and lengths are the sample's. Its classes are from all rows, which may be sorted by them."""
    selected = with_hot_widths(source, None, selected)
    lacks = (is_missing(F.col(at(column.index)), column) for column in selected if column.missing == "drop")
    values = (values_of(column, source.schema[column.index].dataType).alias(at(column.index)) for column in selected)
    rows = positional(source).where(~reduce(or_, lacks, F.lit(False))).select(*values).withColumn(SPLIT, F.lit(0))
    first = rows.limit(_ROWS).persist()
    try:
        if not (count := first.count()):
            raise TooFewRows("there are no rows to build them for.")
        statistics, _ = gather(first, selected)
        for column, found in zip(selected, statistics, strict=True):
            if column.kind in ("class", "tags") and count == _ROWS:
                found.counts = dict.fromkeys(_classes(rows, column), 1) | found.counts
        shares = {column.name: 1.0 for column in selected if column.is_label}
        try:
            encoding = fit_labels(selected, statistics, pipeline, shares, lambda text: None, bool(pipeline.warm_start))
        except InputError as error:
            if count < _ROWS:
                raise
            raise TooFewRows(f"in the first {_ROWS:,} rows, {error}") from None
        return with_unscaled(encoding, selected, statistics, first, pipeline) if needs_unscaled(pipeline) else encoding
    finally:
        first.unpersist()


def _classes(rows: DataFrame, label: Selected) -> list[str]:
    keys = rows.select((F.explode if label.kind == "tags" else F.col)(at(label.index))).dropna().distinct()
    found = columns.keys(to_arrow(keys.limit(MAX_CLASSES + 1)).column(0), label.name, label.value_type)
    return list(found.drop_null().to_pylist())
