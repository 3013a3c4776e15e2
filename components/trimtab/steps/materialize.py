"""Reads the source with Spark and writes the datasets."""

from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass

from pyspark.sql import SparkSession

from trimtab.compare.champion_inputs import columns_to_keep
from trimtab.ingest.materialize import materialize
from trimtab.ingest.sources.source_table import FILLED, say_counts, version_in_words
from trimtab.ingest.spark.session import spark_session
from trimtab.ingest.writing import discard
from trimtab.models.warm_start import fetch_warm_start
from trimtab.runs.context import Outcome, StepContext
from trimtab.runs.summary import ENCODING_FILE, RAW_FOLDER
from trimtab.serving import Encoding
from trimtab.spec.graph import DATASETS_FOLDER
from trimtab.store.query import Kept


@dataclass(frozen=True)
class Prepared:
    """What the step learns from earlier models. Asking MLflow for it changes settings of the whole process."""

    earlier: Encoding | None
    kept: Kept
    registry_was_away: bool


def run(context: StepContext) -> Outcome:
    return write(context, prepare(context), spark_session(context.pipeline))


def prepare(context: StepContext) -> Prepared:
    return Prepared(fetch_warm_start(context), *columns_to_keep(context))


def write(context: StepContext, prepared: Prepared, session: AbstractContextManager[SparkSession]) -> Outcome:
    output, earlier, kept = context.output, prepared.earlier, prepared.kept
    folders = output / DATASETS_FOLDER, output / RAW_FOLDER
    as_of = context.run.record.as_of
    try:
        with session as spark:
            encoding, made = materialize(spark, context.pipeline, as_of, *folders, context.say, earlier, kept)
    except Exception:
        # On a full disk, this makes room for the record of the failure, and for the next attempt.
        with suppress(OSError):
            for folder in folders:
                discard(folder)
        raise
    (output / ENCODING_FILE).write_json(encoding.to_json())
    for place, read in made["table_versions"].items():
        context.say(version_in_words(place, read))
    context.say("{source:,} rows: {train:,} train, {validation:,} validation, {test:,} test".format(**made["rows"]))
    say_counts(context.say, "Rows dropped for a missing value", made["dropped"])
    masked = {name: rows for name, rows in made.get("masked", {}).items() if rows}
    say_counts(context.say, "Rows that lack a label, and train only the others", masked)
    say_counts(context.say, FILLED, made["filled"])
    made["registry_was_away"] = prepared.registry_was_away
    return Outcome(made)
