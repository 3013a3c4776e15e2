"""Scores a table with a model."""

import json
from typing import Annotated

import typer

from trimtab.cli.arguments import AsJson, Sets, Store
from trimtab.spec import STORE_FOLDER


def predict(
    model_uri: Annotated[str, typer.Argument(metavar="MODEL_URI", help="Such as models:/NAME@champion, or a folder.")],
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="A file, folder, glob or URI, as source.path.")],
    output: Annotated[str, typer.Argument(metavar="OUTPUT", help="A folder of Parquet, or a .csv or .jsonl file.")],
    store: Store = STORE_FOLDER,
    table: Annotated[bool, typer.Option("--table", help="SOURCE names a table, as source.table does.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replaces earlier predictions at OUTPUT.")] = False,
    prefix: Annotated[str, typer.Option(metavar="TEXT", help="Put before the names of the added columns.")] = "",
    allow_out_of_range: Annotated[
        bool,
        typer.Option("--allow-out-of-range", help="Goes on where most of a column is unlike any value in training."),
    ] = False,
    assignments: Sets = None,
    as_json: AsJson = False,
) -> None:
    """Scores a table through Spark. --set takes a pipeline file's source, spark and tracking keys."""
    from trimtab.prediction import entry
    from trimtab.process.progress import printable
    from trimtab.spec.loading import parse_assignments

    overrides = parse_assignments(assignments or [])
    flags = {"table": table, "overwrite": overwrite, "allow_out_of_range": allow_out_of_range}
    found = entry.predict(model_uri, source, output, store, overrides, prefix=prefix, **flags)
    print(json.dumps(found, indent=1) if as_json else printable(f"{found['rows']:,} rows are in {found['output']}"))
