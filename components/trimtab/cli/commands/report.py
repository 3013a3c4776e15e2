"""`trimtab report`."""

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
    """Writes the report of a stored run: one of an earlier release, say, or one that was stopped."""
    from trimtab.spec.loading import load_pipeline, parse_assignments
    from trimtab.store.location import Location
    from trimtab.store.run_folder import RUN_FILE, RunFolder, default_store, run_location
    from trimtab.store.summary import current_manifests, summarise
    from trimtab.tracking.lineage import trace
    from trimtab.tracking.report.page import render

    pipeline = load_pipeline(file, parse_assignments(assignments or []))
    place = Location.of(store or default_store(pipeline))
    if not ((folder := run_location(place, pipeline.name, run_id)) / RUN_FILE).exists():
        others = folder.parent.children()
        advice = suggest(run_id, others) if others else "Give its store with --store."
        raise InputError(f"{place} has no run '{run_id}' of the pipeline '{pipeline.name}'. {advice}")
    run = RunFolder.open(pipeline, place, run_id)
    manifests = current_manifests(run)
    page = render(run, manifests, summarise(run, manifests), trace(run, manifests))
    try:
        output.write_bytes(page.encode())
    except OSError as error:
        raise InputError(f"Cannot write {output}: {error.strerror}. Choose another file with --output.") from None
    print(output.absolute())
