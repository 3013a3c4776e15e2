"""`trimtab step`."""

from typing import Annotated

import typer

from trimtab.cli.arguments import AsOf, DataRoot, File, Project, Report, Sets, Store, leave, parse_time
from trimtab.errors import TrimtabError


def step(
    name: Annotated[str, typer.Argument(metavar="STEP", help="materialize, shard, scan-data, train, ... publish.")],
    file: File,
    store: Store,
    run_id: Annotated[str, typer.Option(metavar="ID", help="The same for every step of a run.")],
    as_of: AsOf = None,
    assignments: Sets = None,
    project: Project = None,
    data: DataRoot = None,
    retries: Annotated[int, typer.Option(min=0, help="Tries again after exit status 1.")] = 0,
    report: Report = None,
    keep_going: Annotated[bool, typer.Option("--keep-going", help="Exits with 0, and leaves it to publish.")] = False,
) -> None:
    """Runs one step, as an orchestrator does. publish exits with the whole run's status."""
    from trimtab.runners.container import project_pipeline, run_with_retries, tried, write_report
    from trimtab.runs.run_folder import RunFolder
    from trimtab.spec.graph import step_named
    from trimtab.spec.loading import parse_assignments
    from trimtab.spec.secrets import Scrubber
    from trimtab.store.location import Location

    chosen = folder = None
    try:
        chosen = step_named(name)
        with project_pipeline(file, project, data, parse_assignments(assignments or []), retries) as pipeline:
            folder = tried(lambda: RunFolder.open(pipeline, Location.of(store), run_id, parse_time(as_of)), retries)
            status, message = run_with_retries(folder, chosen, retries)
    except TrimtabError as error:
        status, message = error.exit_status, Scrubber()(str(error))
    if report:
        write_report(report, status, message, folder, chosen)
    leave(0 if keep_going else status, message)
