"""From the source to encoded, shuffled datasets for training, validation and testing."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from datetime import datetime
from typing import Any

import pyarrow as pa
from py4j.protocol import Py4JError
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from trimtab.dataset.format.images import Images
from trimtab.dataset.format.layout import ROW_ID, SPLITS
from trimtab.dataset.format.ragged import Ragged
from trimtab.dataset.writer import Columns
from trimtab.ingest import baseline, selection
from trimtab.ingest.fitting import identifiers
from trimtab.ingest.fitting.auto_scales import with_scales
from trimtab.ingest.fitting.encoding import aligned
from trimtab.ingest.fitting.heads import carry_labels, fit_labels
from trimtab.ingest.fitting.statistics import SPLIT, ColumnStatistics, gather
from trimtab.ingest.fitting.texts import with_free_text, with_tokenizers
from trimtab.ingest.fitting.unscaled import with_unscaled
from trimtab.ingest.fitting.vocabularies import with_shared_sizes
from trimtab.ingest.labels import lacking_rows, with_hot_widths
from trimtab.ingest.selection import Selected
from trimtab.ingest.slates import with_slates
from trimtab.ingest.sources.reading import SourceRows, read_rows, versions_of
from trimtab.ingest.sources.source_table import first_place
from trimtab.ingest.sources.test_set import has_same
from trimtab.ingest.spark.errors import worded_errors
from trimtab.ingest.spark.names import at, quoted
from trimtab.ingest.splitting import ordering
from trimtab.ingest.splitting.copies import copied_test_rows, repeated_entities, with_copies_together
from trimtab.ingest.splitting.splits import dropped_counts, row_counts, with_splits
from trimtab.ingest.writing import Part, Target, write_parts
from trimtab.runs.results import Materialized
from trimtab.runs.summary import GROUP_COLUMN, baseline_columns
from trimtab.serving import Column, Encoding, ImageColumn, SequenceColumn, SparseColumn, columns, sparse
from trimtab.serving.unscaled import Unscaled
from trimtab.spec.pipeline import Pipeline
from trimtab.store.location import Location
from trimtab.store.model_code import needs_unscaled
from trimtab.store.query import Kept

_MOST_TRACED_COLUMNS = 3
_MOST_SAMPLED_ROWS, _MOST_SAMPLED_CELLS = 100_000, 5_000_000
_SAMPLED = "_sampled"


def materialize(
    spark: SparkSession,
    pipeline: Pipeline,
    as_of: datetime,
    datasets: Location,
    raw: Location,
    say: Callable[[str], None],
    earlier: Encoding | None = None,
    kept: Kept | None = None,
) -> tuple[Encoding, Materialized]:
    """Writes each split below `datasets`, and the validation and test rows as they were below `raw`.

    For a table, `raw` also gets a uniform sample of the training rows.
    `earlier` is the encoding of a model to start from, which the run then keeps. `kept` names more columns for
    `raw`. One is left out if the source or the test set lacks it, or if it holds vectors, structs or nested lists.
    """
    warnings: list[str] = []

    def warn(text: str) -> None:
        warnings.append(text)
        say(text)

    read = read_rows(spark, pipeline, as_of, warn, kept=kept)
    selected = with_shared_sizes(selection.select_columns(pipeline, read.schema))
    with worded_errors("source"):
        selected = identifiers.without_ids(read.rows, selected, pipeline, warn, earlier)
        selected = with_hot_widths(read.rows, read.test, selected)
    selected = with_tokenizers(selected, pipeline, earlier)
    selected = aligned(selected, earlier) if earlier else selected
    for name in selection.unnamed_index(read.rows.columns) if not pipeline.features else []:
        say(f"Column '{name}' is an unnamed index, so it is not a feature.")
    others = selection.unselected_columns([*(kept.names if kept else []), *read.added], read.rows.schema, selected)
    others = {name: i for name, i in others.items() if not read.test or has_same(read.test, read.rows.schema[i])}
    with worded_errors("source"), ExitStack() as stack:
        held = with_splits(read.rows, selected, pipeline, read.test, warn, others.values(), read.added).persist()
        stack.callback(_release, held)
        rows = with_copies_together(held, selected, pipeline, warn)
        if not earlier:
            selected = with_free_text(rows.where(F.col(SPLIT) == 0), selected, pipeline, say)
        statistics, splits = gather(rows, selected)
        counts = row_counts(splits, selected, pipeline)
        identifiers.point_out_row_numbers(held, selected, statistics, counts["source"], pipeline, warn)
        shared = [*repeated_entities(read.rows, selected, pipeline), *copied_test_rows(held, selected, pipeline)]
        for text in shared:
            say(text)
        lacking = lacking_rows(rows, selected)
        shares = {name: 1 - of_splits["train"] / counts["train"] for name, of_splits in lacking.items()}
        fitted = fit_labels(selected, statistics, pipeline, shares, warn, bool(earlier))
        training = rows.where(F.col(SPLIT) == 0)
        fitted = with_scales(fitted, selected, statistics, training, counts["train"], pipeline.seed, warn)
        encoding = _with_spellings(fitted, selected, read)
        encoding = carry_labels(earlier, encoding, pipeline) if earlier else encoding
        if needs_unscaled(pipeline):
            encoding = with_unscaled(encoding, selected, statistics, rows, pipeline)
        encoding = replace(encoding, sources={place: asdict(one) for place, one in read.conventions(pipeline).items()})
        source_names = read.rows.columns
        spelt = {chosen.name: source_names[chosen.index] for chosen in selected}
        encoding = replace(encoding, query=read.query.under(spelt).to_json())
        baselines = baseline_columns(pipeline)
        for label in (label for label in encoding.labels if label.name in baselines):
            baseline.check_values(rows.where(F.col(SPLIT) > 0), label, baselines[label.name])
        rows, encoding = with_slates(rows, encoding, selected[-1], pipeline.ranking)
        added = [name for name in (*baselines.values(), GROUP_COLUMN) if name in rows.columns]
        share = ordering.order_share(held, pipeline.materialize.shuffle)
        places = [(at(chosen.index), column) for chosen, column in zip(selected, encoding.columns, strict=True)]

        def encoded(batch: pa.RecordBatch) -> Columns:
            values = {k: v for place, column in places for k, v in _stored(column, batch.column(place)).items()}
            return {ROW_ID: batch.column(ROW_ID), **values}

        def held_out(batch: pa.RecordBatch) -> Columns:
            return {**encoded(batch), **{name: batch.column(name) for name in encoding.slate_names}}

        def as_read(batch: pa.RecordBatch) -> Columns:
            values = {column.name: storable(batch.column(place), column) for place, column in places}
            values |= {name: without_inner_nulls(batch.column(at(index))) for name, index in others.items()}
            return {ROW_ID: batch.column(ROW_ID), **values, **{name: batch.column(name) for name in added}}

        tabular = encoding.flat_features and [*encoding.flat_features, *encoding.columns[len(encoding.features) :]]
        cells = sum(1 if column.is_scalar else math.prod(column.shape) for column in tabular)
        sampled_rows = min(_MOST_SAMPLED_ROWS, _MOST_SAMPLED_CELLS // max(1, cells))

        def sampled(batch: pa.RecordBatch) -> Columns:
            batch, names = batch.filter(batch.column(_SAMPLED)), {column.name for column in tabular}
            values = {c.name: storable(batch.column(place), c) for place, c in places if c.name in names}
            return {ROW_ID: batch.column(ROW_ID), **values}

        raw_targets = {name: [Target(raw / name, as_read)] for name in SPLITS}
        raw_targets["train"] = [Target(raw / "train", sampled)] if tabular else []
        targets = {name: Target(datasets / name, encoded if name == "train" else held_out) for name in SPLITS}
        parts = [Part(counts[name], [targets[name], *raw_targets[name]]) for name in SPLITS]
        row_bytes = 8 + sum(column.stored_bytes for column in encoding.columns)
        is_sampled = ordering.is_sampled(pipeline.seed, sampled_rows / counts["train"])
        write_parts(
            rows.where(F.col(SPLIT) >= 0).withColumn(_SAMPLED, is_sampled), F.col(SPLIT), share, parts, row_bytes
        )
        pairs = list(zip(selected, statistics, strict=True))
        raw_query = read.query.under(spelt | {name: source_names[index] for name, index in others.items()})
        made = Materialized(
            rows=counts,
            dropped=dropped_counts(splits, selected, pipeline),
            filled={one.name: found.missing for one, found in pairs if found.missing and one.missing == "fill"},
            first_bad_rows=_first_bad_rows(read, selected, statistics),
            cut=_cut_rows(encoding, statistics, warn),
            skipped=read.skipped,
            warnings=warnings,
            overlaps=shared,
            versions={"pyspark": spark.version},
            table_versions=versions_of(read.tables),
            raw_query=raw_query.to_json(),
            logged_query=read.logged_query.to_json() if read.logged_query else None,
            registry_was_away=False,
        )
        if lacking:
            made["masked"] = {name: sum(of_splits.values()) for name, of_splits in lacking.items()}
        return encoding, made


def _release(held: DataFrame) -> None:
    """Also after a failure, since the Spark may be a user's. Where Java has gone, that is the error to report."""
    with suppress(Py4JError, OSError):
        held.unpersist()


def _with_spellings(encoding: Encoding, selected: Sequence[Selected], read: SourceRows) -> Encoding:
    """Adds how the source spells each feature's name and values, since callers of the model will spell them so."""
    features, names = [], read.rows.columns
    for feature, column in zip(encoding.features, selected, strict=False):
        name = names[column.index]
        source_name = "" if name == feature.name else name
        features.append(
            replace(feature, source_name=source_name, spelling=read.spelling_of(name), unit=read.unit_of(name))
        )
    return replace(encoding, features=features)


def _stored(column: Column, raw: pa.Array) -> dict[str, Any]:
    if isinstance(column, SparseColumn):
        rows = column.rows(raw)
        parts = Ragged(rows.indices, rows.offsets), Ragged(rows.values, rows.offsets)
        copies = [column.copied(raw)] if isinstance(column, Unscaled) and column.copy.dtype else []
        return dict(zip(column.stored_names, (*parts, *copies), strict=True))
    return {column.name: Images(raw)} if isinstance(column, ImageColumn) else column.store(raw)


def _cut_rows(encoding: Encoding, statistics: Sequence[ColumnStatistics], say: Callable[[str], None]) -> dict[str, int]:
    too_long = {column.name: found.too_long for column, found in zip(encoding.columns, statistics, strict=True)}
    cut = {}
    for column in encoding.columns:
        if isinstance(column, SequenceColumn) and (rows := too_long[column.follows or column.name]):
            cut[column.name] = rows
            is_free_label = column is encoding.label and not column.follows
            setting = "label_length" if is_free_label else f"features.{column.follows or column.name}.length"
            say(
                f"Column '{column.name}': {rows:,} rows are cut to their {column.keep} {column.shape[0]:,} steps. "
                f"To keep more, raise {setting}."
            )
    return cut


def _first_bad_rows(
    read: SourceRows, selected: Sequence[Selected], statistics: Sequence[ColumnStatistics]
) -> dict[str, tuple[str, int | None]]:
    schema, kept = read.rows.schema, F.lit(True)
    for column in selected:
        if column.missing == "drop":
            kept &= ~selection.is_missing(F.col(quoted(schema.names[column.index])), column)
    ids = [item.name for item in schema if item.metadata.get(selection.KIND) == "id"]
    places: dict[str, tuple[str, int | None]] = {}
    for column, found in zip(selected, statistics, strict=True):
        if (found.not_finite or (found.missing and column.missing == "fail")) and len(places) < _MOST_TRACED_COLUMNS:
            values = F.col(quoted(schema.names[column.index]))
            bad = selection.is_missing(values, column) if column.missing == "fail" else F.lit(False)
            bad |= selection.is_bad(values, schema[column.index].dataType, column)
            if found.broken:
                bad |= F.sha2(values, 256).isin([digest for digest, _ in found.broken])
            if read.table and (place := first_place(read.table, bad & kept)):
                places[column.name] = place
            elif ids and (name := read.rows.where(bad & kept).agg(F.min(quoted(ids[0]))).collect()[0][0]):
                places[column.name] = str(name), None
    return places


def storable(values: pa.Array, column: Column) -> Any:
    """A source's values in a form that a dataset can hold and the served model takes."""
    if isinstance(column, ImageColumn):
        return Images(values)
    if column.source_kind == "sparse":
        return sparse.as_json(values, column.name, column.shape[0])
    if pa.types.is_struct(values.type):
        return sparse.densified(values, column.name, column.fed_bytes // 4)
    return without_inner_nulls(values)


def without_inner_nulls(values: pa.Array) -> pa.Array:
    # Only floats can hold a null inside an array. The data scan rejects such a row, so it must get that far.
    kind, elements = pa.float64(), values
    while columns.is_list(elements.type):
        kind, elements = pa.list_(kind), elements.flatten()
    if elements is values or not elements.null_count:
        return values
    if columns.is_text(elements.type):
        offsets = pa.array([0, *columns.lengths(values).cumsum()], pa.int32())
        return pa.ListArray.from_arrays(offsets, elements.fill_null(""), mask=values.is_null())
    return values.cast(kind, safe=False)
