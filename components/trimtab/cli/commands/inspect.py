"""`trimtab inspect`."""

import json
from typing import Annotated

import typer

from trimtab.cli.arguments import AsJson


def inspect(
    uri: Annotated[str, typer.Argument(metavar="DATASET_URI", help="A dataset, plain Parquet, or a run's datasets.")],
    as_json: AsJson = False,
    verify: Annotated[bool, typer.Option("--verify", help="Also reads every file, and names the damaged.")] = False,
) -> None:
    """Shows a dataset's rows, files and columns."""
    from trimtab.cli.tables import show_dataset
    from trimtab.dataset.reader import describe_location

    description = describe_location(uri, verify)
    if as_json:
        print(json.dumps(description, indent=1))
    else:
        show_dataset(description)
        if verify:
            has_sums = all(part["has_checksums"] for part in description.get("splits", {"": description}).values())
            print("Every file matches its checksums." if has_sums else "Every row decodes. There are no checksums.")
