"""`trimtab run`."""

import json
import sys
from typing import Annotated

import typer

from trimtab.cli.arguments import AsJson, AsOf, File, Sets, leave, parse_time

_STORE_HELP = "Where runs are kept. Default: TRIMTAB_STORE, else .trimtab beside the pipeline file."


def run(
    file: File,
    store: Annotated[str | None, typer.Option(metavar="URI", help=_STORE_HELP)] = None,
    run_id: Annotated[str | None, typer.Option(metavar="ID", help="The same id resumes a run.")] = None,
    as_of: AsOf = None,
    assignments: Sets = None,
    as_json: AsJson = False,
) -> None:
    """Runs every step on this machine."""
    from trimtab.cli.tables import show_summary
    from trimtab.runners.local import run_pipeline
    from trimtab.spec.loading import load_pipeline, parse_assignments

    summary = run_pipeline(load_pipeline(file, parse_assignments(assignments or [])), store, run_id, parse_time(as_of))
    if as_json:
        print(json.dumps(summary, indent=1))
    else:
        show_summary(summary)
    is_shown = summary["status"] == "rejected" and not as_json and sys.stderr.isatty()
    leave(summary["exit_status"], "" if is_shown else summary["message"])
