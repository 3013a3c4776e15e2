"""Reads the source with Spark and writes the datasets."""

from trimtab.ingest.materialize import materialize
from trimtab.ingest.session import spark_session
from trimtab.steps.context import ENCODING_FILE, Outcome, StepContext
from trimtab.store.summary import DATASETS_FOLDER, RAW_FOLDER


def run(context: StepContext) -> Outcome:
    output = context.output
    with spark_session(context.pipeline) as spark:
        made = materialize(
            spark,
            context.pipeline,
            context.run.record.as_of,
            output / DATASETS_FOLDER,
            output / RAW_FOLDER,
            context.say,
        )
    (output / ENCODING_FILE).write_json(made.encoding.to_json())
    context.say("{source:,} rows: {train:,} train, {validation:,} validation, {test:,} test".format(**made.rows))
    for what, counts in (("Rows dropped for a missing value", made.dropped), ("Missing values filled", made.filled)):
        if counts:
            context.say(f"{what}: " + ", ".join(f"{name} {count:,}" for name, count in counts.items()))
    return Outcome(
        {"rows": made.rows, "dropped": made.dropped, "filled": made.filled, "first_bad_rows": made.first_bad_rows}
    )
