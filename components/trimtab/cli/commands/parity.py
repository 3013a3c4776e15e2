"""`trimtab parity`."""

import json
from typing import Annotated

import typer

from trimtab.cli import arguments
from trimtab.cli.arguments import AsJson, AsOf, DataRoot, File, Project, Report, Sets, Trust


def parity(
    file: File,
    model: Annotated[str | None, typer.Option(metavar="URI", help="A .keras file, or an MLflow model.")] = None,
    loader: Annotated[
        str | None, typer.Option(metavar="FILE.py:FUNCTION", help="Gets the training split's path; yields (x, y).")
    ] = None,
    against: Annotated[
        str | None, typer.Option(metavar="NAME", help="The pipeline's model to train. Default: its first.")
    ] = None,
    trust: Trust = False,
    store: Annotated[str | None, typer.Option(metavar="URI", help="Where runs are kept, as for `run`.")] = None,
    run_id: Annotated[str | None, typer.Option(metavar="ID", help="Reuses that run's datasets.")] = None,
    as_of: AsOf = None,
    assignments: Sets = None,
    project: Project = None,
    data: DataRoot = None,
    report: Report = None,
    as_json: AsJson = False,
) -> None:
    """Judges a model from elsewhere, or your own input code, against training in memory."""
    from trimtab.process.progress import printable
    from trimtab.runners.container import project_pipeline
    from trimtab.runners.parity import check_parity
    from trimtab.spec.loading import parse_assignments

    with project_pipeline(file, project, data, parse_assignments(assignments or [])) as pipeline:
        given = model, loader, against, store, None, run_id
        found = arguments.reported(lambda: check_parity(pipeline, *given, arguments.parse_time(as_of), trust), report)
    if as_json:
        print(json.dumps(found, indent=1))
        arguments.leave(found["exit_status"], found["message"])
    [check] = found["checks"]
    word = {True: "passed", False: "failed", None: "inconclusive"}[check["passed"]]
    print(printable(f"{check['name']} {word}: {check['message'].removeprefix('Inconclusive: ')}"))
    arguments.leave(found["exit_status"], "" if run_id else f"To reuse these datasets, add --run-id {found['run_id']}")
