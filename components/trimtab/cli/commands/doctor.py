"""`trimtab doctor`."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from trimtab.cli.arguments import AsJson, Store
from trimtab.errors import EXIT_REJECTED, InputError
from trimtab.spec import STORE_FOLDER

_ONLY_HELP = "java, spark, tensorflow, gpus, device, store, mlflow or network. May be repeated."


def doctor(
    store: Store = STORE_FOLDER,
    only: Annotated[list[str] | None, typer.Option(metavar="CHECK", help=_ONLY_HELP)] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Fills 2 MiB of each GPU, not all its free memory.")] = False,
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="Gets the device test, for a supplier.")] = None,
    as_json: AsJson = False,
) -> None:
    """Checks Java, Spark, TensorFlow, the devices, the store, MLflow and a cluster's network, and gives remedies."""
    from trimtab.cli.arguments import finish
    from trimtab.doctor.device_report import device_report
    from trimtab.doctor.entry import diagnose
    from trimtab.process.progress import PlainReporter

    if report and (report.is_dir() or not report.parent.is_dir()):
        raise InputError(f"--report {report} is a folder, or is in none. Give a file in a folder that exists.")
    if report and only:
        only = [*only, "device"]
    say = partial(PlainReporter().say, "doctor")
    result = diagnose(store, only or (), quick, say)
    if not report and result["exit_status"] == EXIT_REJECTED:
        report = Path(tempfile.mkdtemp(prefix="trimtab-"), "device-report.txt")
    if report:
        report.write_text(device_report(result["checks"]))
        say(f"The device report is {report}")
    finish({**result, "report": report and str(report.absolute())}, as_json, undecided="warning")
