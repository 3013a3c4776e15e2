"""The commands. Each imports what it needs when it runs, so that `--help` is quick."""

import json
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from trimtab import __version__
from trimtab.cli import commands, kubeflow
from trimtab.cli.arguments import AsJson, AsOf, DataRoot, File, Project, Sets, Store, leave, parse_time
from trimtab.errors import EXIT_FAILED, TrimtabError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.add_typer(kubeflow.app, name="kubeflow")

_STORE_HELP = "Where runs are kept. Default: TRIMTAB_STORE, else .trimtab beside the pipeline file."


def _print_version(asked: bool) -> None:
    if asked:
        print(f"trimtab {__version__}")
        raise typer.Exit


@app.callback()
def trimtab(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Prints the version.")] = False,
) -> None:
    """From a Spark table to a validated Keras model in MLflow.

    Exit status: 0 passed; 1 an unexpected failure; 2 a bad pipeline file, data or environment; 3 rejected by a check.
    """


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Made if it does not exist.")],
    example: Annotated[str, typer.Option(metavar="NAME", help="table, flights, images, sparse or sequence.")] = "table",
) -> None:
    """Writes a working project to start from."""
    from trimtab.cli.projects import write_project

    write_project(folder, example)


@app.command()
def check(file: File, assignments: Sets = None) -> None:
    """Finds mistakes in a pipeline file, and shows what each column is used as."""
    from trimtab.cli.tables import show_check
    from trimtab.preflight.entry import check_pipeline
    from trimtab.spec.loading import load_pipeline, parse_assignments

    pipeline = load_pipeline(file, parse_assignments(assignments or []))
    show_check(file, pipeline, check_pipeline(pipeline))


@app.command()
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


@app.command()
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
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="Gets the outcome, as short JSON.")] = None,
    keep_going: Annotated[bool, typer.Option("--keep-going", help="Exits with 0, and leaves it to publish.")] = False,
) -> None:
    """Runs one step, as an orchestrator does. publish exits with the whole run's status."""
    from trimtab.runners.container import project_pipeline, run_with_retries, write_report
    from trimtab.runs.run_folder import RunFolder
    from trimtab.spec.graph import step_named
    from trimtab.spec.loading import parse_assignments
    from trimtab.spec.secrets import Scrubber
    from trimtab.store.location import Location

    chosen = folder = None
    try:
        chosen = step_named(name)
        with project_pipeline(file, project, data, parse_assignments(assignments or [])) as pipeline:
            folder = RunFolder.open(pipeline, Location.of(store), run_id, parse_time(as_of))
            status, message = run_with_retries(folder, chosen, retries)
    except TrimtabError as error:
        status, message = error.exit_status, Scrubber()(str(error))
    if report:
        write_report(report, status, message, folder, chosen)
    leave(0 if keep_going else status, message)


@app.command()
def pack(
    file: File,
    loader: Annotated[str | None, typer.Option(metavar="FILE.py:FUNCTION", help="Packs this for `parity` too.")] = None,
) -> None:
    """Prints the pipeline file and its builders' code as one string, for `step --project`."""
    from trimtab.store.packing import pack_project

    print(pack_project(file, loaders=[loader] if loader else []))


@app.command()
def inspect(
    uri: Annotated[str, typer.Argument(metavar="DATASET_URI", help="A dataset, plain Parquet, or a run's datasets.")],
    as_json: AsJson = False,
    verify: Annotated[bool, typer.Option("--verify", help="Also reads every file, and names the damaged.")] = False,
) -> None:
    """Shows a dataset's rows, files and columns."""
    from trimtab.cli.tables import show_dataset
    from trimtab.dataset.description import describe_location

    description = describe_location(uri, verify)
    if as_json:
        print(json.dumps(description, indent=1))
    else:
        show_dataset(description)
        if verify:
            has_sums = all(part["has_checksums"] for part in description.get("splits", {"": description}).values())
            print("Every file matches its checksums." if has_sums else "Every row decodes. There are no checksums.")


@app.command()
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


@app.command()
def ui(
    store: Store = ".trimtab",
    port: Annotated[int, typer.Option(min=1, max=65535, help="On 127.0.0.1.")] = 5000,
) -> None:
    """Serves the MLflow UI for a store's runs."""
    from trimtab.cli.mlflow_ui import serve

    serve(store, port)


@app.command()
def clean(
    store: Store = ".trimtab",
    older_than: Annotated[str | None, typer.Option(metavar="AGE", help="Such as 30d, since the last write.")] = None,
    keep: Annotated[int | None, typer.Option(min=0, help="Spares this many of each pipeline's newest runs.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Removes without asking.")] = False,
) -> None:
    """Shows old runs, and removes them once you agree."""
    from trimtab.cli.cleaning import clean_store

    clean_store(store, older_than, keep, yes)


commands.add_all(app)


def main() -> None:
    # As an exception, so that running steps stop their processes and record that they were stopped.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        app(prog_name="trimtab")
    except TrimtabError as error:
        leave(error.exit_status, str(error))
    except OSError as error:
        leave(EXIT_FAILED, f"{type(error).__name__}: {error}")
