"""`trimtab scan`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from trimtab.cli.arguments import AsJson, Report, Trust, finish, reported

_TARGET_HELP = "Parquet or Petastorm data, a .keras file, or an MLflow model's folder or URI."
_COLUMN_HELP = "Only this column of the dataset, or of --data. May be repeated."
_STORE_HELP = "Whose MLflow has the model, unless MLFLOW_TRACKING_URI is set. Default: TRIMTAB_STORE, else .trimtab."


def scan(
    target: Annotated[str, typer.Argument(metavar="DATASET_OR_MODEL", help=_TARGET_HELP)],
    columns: Annotated[list[str] | None, typer.Option("--column", metavar="NAME", help=_COLUMN_HELP)] = None,
    allow_nulls: Annotated[bool, typer.Option("--allow-nulls", help="Counts a dataset's nulls, and passes.")] = False,
    data: Annotated[str | None, typer.Option(metavar="URI", help="Rows for a model. Default: made-up ones.")] = None,
    code: Annotated[Path | None, typer.Option(metavar="FILE.py", help="Defines a model's custom objects.")] = None,
    trust: Trust = False,
    store: Annotated[str | None, typer.Option(metavar="URI", help=_STORE_HELP)] = None,
    report: Report = None,
    as_json: AsJson = False,
) -> None:
    """Looks for NaN and infinity in any dataset or Keras model, and for predictions that depend on batch size."""
    from trimtab.scans import entry

    def check() -> dict[str, Any]:
        return entry.scan(
            target, columns=columns, allow_nulls=allow_nulls, data=data, code=code, trust=trust, store=store
        )

    finish(reported(check, report), as_json)
