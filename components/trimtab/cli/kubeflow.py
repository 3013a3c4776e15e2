"""The `trimtab kubeflow` commands."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trimtab import __version__
from trimtab.cli.arguments import AssetStore, File, Sets, warn_of_unsent
from trimtab.errors import InputError

if TYPE_CHECKING:
    from trimtab.runners.deployment import Deployment

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Compiles and schedules for Kubeflow Pipelines.")

Registry = Annotated[str, typer.Option(metavar="NAME", help="What comes before /trimtab-light in the images' names.")]
Tag = Annotated[str, typer.Option(metavar="TEXT", help="The images' tag.")]
Release = Annotated[str, typer.Option(metavar="NAME", help="The Helm release, in the namespace where runs start.")]
StoreVolume = Annotated[bool, typer.Option(help="Mounts the chart's store. Turn it off for an object store.")]
StoreClaim = Annotated[str | None, typer.Option(metavar="NAME", help="The store's claim. Default: RELEASE-store.")]


@app.command("compile")
def compile_pipeline(
    file: File,
    registry: Registry,
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: standard output.")] = None,
    tag: Tag = __version__,
    release: Release = "trimtab",
    store_volume: StoreVolume = True,
    store_claim: StoreClaim = None,
    assignments: Sets = None,
    store: AssetStore = None,
) -> None:
    """Compiles a pipeline file, with its builders' code, to Kubeflow's YAML."""
    deployment = _deployment(registry, tag, release, store_volume, store_claim)
    from trimtab.runners.kubeflow.components import Steps, pipeline_yaml

    if output and output.resolve() == file.resolve():
        raise InputError(f"--output {output} is the pipeline file itself. Give another name.")
    compiled = pipeline_yaml(steps := Steps(file, deployment, assignments or [], store))
    warn_of_unsent(steps.project)
    if output:
        _write(output, compiled)
    else:
        print(compiled, end="")


@app.command()
def components(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Made if it does not exist.")],
    registry: Registry,
    tag: Tag = __version__,
) -> None:
    """Writes each step, scan and parity as components, for pipelines of your own."""
    deployment = _deployment(registry, tag)
    from trimtab.runners.kubeflow.components import component_yamls

    for name, compiled in component_yamls(deployment).items():
        _write(folder / name, compiled)


@app.command()
def upload(
    file: File,
    host: Annotated[str, typer.Option(metavar="URL", help="Kubeflow Pipelines. Reads TRIMTAB_KUBEFLOW_TOKEN.")],
    registry: Registry,
    namespace: Annotated[str | None, typer.Option(metavar="NAME", help="Your profile, on a multi-user server.")] = None,
    service_account: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the server's.")] = None,
    tag: Tag = __version__,
    release: Release = "trimtab",
    store_volume: StoreVolume = True,
    store_claim: StoreClaim = None,
    assignments: Sets = None,
    store: AssetStore = None,
) -> None:
    """Compiles and uploads a pipeline file, and keeps one recurring run on its schedule."""
    deployment = _deployment(registry, tag, release, store_volume, store_claim)
    from trimtab.runners.kubeflow import uploading
    from trimtab.runners.kubeflow.components import Steps

    steps = Steps(file, deployment, assignments or [], store)
    warn_of_unsent(steps.project)
    uploading.upload(steps, uploading.Server(host, namespace, service_account), print)


def _deployment(
    registry: str, tag: str, release: str = "trimtab", store_volume: bool = True, store_claim: str | None = None
) -> "Deployment":
    from trimtab.runners.deployment import Deployment

    if not find_spec("kfp") or not find_spec("kfp.kubernetes"):
        raise InputError(
            'The Kubeflow SDK is not installed. Run `pip install ".[kubeflow]"` in the clone, '
            "in an environment without Airflow."
        )
    if not registry.strip("/") or "://" in registry:
        raise InputError(f"--registry is '{registry}'. Write it as in an image's name: registry.example.com/team.")
    if store_claim and not store_volume:
        raise InputError("--store-claim names a volume, and --no-store-volume mounts none. Keep one.")
    return Deployment(registry.rstrip("/"), tag, release, store_volume=store_volume, claim=store_claim)


def _write(file: Path, text: str) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    except OSError as error:
        raise InputError(f"Cannot write {file}: {error.strerror}. Give another place.") from None
