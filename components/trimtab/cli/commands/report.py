"""`trimtab report`.

A run folder keeps neither its settings nor its commit, so drawing a published report again would show today's.
"""

from pathlib import Path
from typing import Annotated

import typer

from trimtab.cli.arguments import File, Sets
from trimtab.errors import InputError, suggest


def report(
    file: File,
    run_id: Annotated[str, typer.Option(metavar="ID", help="The run to report on.")],
    store: Annotated[str | None, typer.Option(metavar="URI", help="Where the run is kept, as for `run`.")] = None,
    output: Annotated[Path, typer.Option(metavar="FILE", help="Gets the report.")] = Path("report.html"),
    assignments: Sets = None,
) -> None:
    """Writes the report of a stored run as it ended, however the file has been edited since."""
    from trimtab.runs.run_folder import RUN_FILE, RunFolder, run_location
    from trimtab.spec.loading import load_pipeline, parse_assignments
    from trimtab.store.location import Location
    from trimtab.tracking.report.page import stored_report

    pipeline = load_pipeline(file, parse_assignments(assignments or []))
    place = Location.of(store or pipeline.default_store)
    if not ((folder := run_location(place, pipeline.name, run_id)) / RUN_FILE).exists():
        others = folder.parent.children()
        advice = suggest(run_id, others) if others else "Give its store with --store."
        raise InputError(f"{place} has no run '{run_id}' of the pipeline '{pipeline.name}'. {advice}")
    page = stored_report(RunFolder.open(pipeline, place, run_id))
    try:
        output.write_bytes(page)
    except OSError as error:
        raise InputError(f"Cannot write {output}: {error.strerror}. Choose another file with --output.") from None
    print(output.absolute())
