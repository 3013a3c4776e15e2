"""Cuts the training split into shards, and measures their label mix."""

from trimtab.dataset import label_mix
from trimtab.dataset.sharding import stored_plan, write_shards
from trimtab.dataset.shards import plan_shards
from trimtab.errors import InputError
from trimtab.runs.context import Outcome, StepContext
from trimtab.runs.results import Sharded
from trimtab.spec.graph import DATASETS_FOLDER, PLAN_FILE


def run(context: StepContext) -> Outcome:
    data, count = context.split("train"), context.run.shards
    if count > data.num_rows:
        raise InputError(
            f"shards is {count}, but the training split has {data.num_rows} rows. Use at most {data.num_rows} shards."
        )
    shards = plan_shards(data.layout.files, count)
    (context.output / PLAN_FILE).write_json(stored_plan(data, shards))
    rows = [sum(piece.rows for piece in shard) for shard in shards]
    encoding = context.encoding()
    mixes = {label.name: label_mix.measure(data, label, count, bool(encoding.heads)) for label in encoding.labels}
    name, mix = max(mixes.items(), key=lambda pair: bool(pair[1].unevenness()))
    sizes = f"{rows[0]:,}" if rows[0] == rows[-1] else f"{rows[-1]:,} or {rows[0]:,}"
    context.say(f"{count} shard{'s' * (count > 1)} of {sizes} rows")
    if evidence := mix.unevenness():
        context.say(f"The row order follows the label{f' {name!r}' * bool(encoding.heads)}: {evidence}.")
    result = Sharded(shard_rows=rows, label_mix=mix.model_dump(), datasets=[])
    if encoding.heads:
        result["label_mix"]["label"] = name
    if context.pipeline.shard.write_datasets:
        folder = context.output / DATASETS_FOLDER
        result["datasets"] = [f"{DATASETS_FOLDER}/{name}" for name in write_shards(data, shards, folder)]
        context.say(f"Each shard is a Petastorm dataset in {folder}")
    return Outcome(result)
