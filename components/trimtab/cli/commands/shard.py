"""`trimtab shard`."""

import json
from typing import Annotated

import typer

from trimtab.cli.arguments import AsJson


def shard(
    uri: Annotated[str, typer.Argument(metavar="DATASET", help="A Petastorm dataset, or plain Parquet.")],
    shards: Annotated[int, typer.Option(metavar="N", help="They differ by at most one row.")],
    output: Annotated[
        str | None, typer.Option(metavar="DIR", help="An empty or new folder. Gets a Petastorm dataset a shard.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Cuts an existing dataset into shards, without Spark. The dataset is left as it is."""
    from trimtab.dataset.sharding import shard_dataset
    from trimtab.process.progress import printable

    plan = shard_dataset(uri, shards, output)
    if as_json:
        print(json.dumps(plan, indent=1))
        return
    for index, (rows, pieces) in enumerate(zip(plan["shard_rows"], plan["shards"], strict=True)):
        start = "from row {start} of row group {row_group} of {file}".format(**pieces[0])
        place = f"in {plan['datasets'][index]}" if plan["datasets"] else start
        print(printable(f"shard {index}: {rows:,} rows, {place}"))
