"""`trimtab replay`."""

import json
import os
import sys
from contextlib import redirect_stdout
from importlib import import_module
from typing import Annotated

import typer

from trimtab.cli.arguments import AsJson, leave
from trimtab.errors import EXIT_PASSED, EXIT_REJECTED, InputError


def replay(
    folder: Annotated[str, typer.Argument(metavar="FOLDER", help="The one that a diverged model's message names.")],
    device: Annotated[str, typer.Option(metavar="KIND", help="cpu or gpu.")] = "cpu",
    as_json: AsJson = False,
) -> None:
    """Runs the step at which a model diverged again. Exits with 3 if the fault comes back."""
    from trimtab.process.progress import printable
    from trimtab.store.location import Location
    from trimtab.training.numerics.faults import read_record

    if device not in ("cpu", "gpu"):
        raise InputError(f"--device is {device}. Use cpu or gpu.")
    place = Location.of(folder)
    fault, xla = read_record(place)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    diagnosis = import_module("trimtab.training.numerics.diagnosis")  # By name, as steps are: it loads TensorFlow.
    with redirect_stdout(sys.stderr):  # A builder may print.
        result = diagnosis.replay_saved(place, fault, xla, device)
    if as_json:
        print(json.dumps({**result, "fault": fault.model_dump(mode="json")}, indent=1))
    else:
        now = f"It comes back: {(result['found'] or {}).get('finding', 'the block is not finite')}."
        print(printable(f"In training: {fault.model}, {fault.model_copy(update={'command': None}).message}"))
        print(printable(now if result["reproduced"] else f"It does not come back on this {device.upper()}."))
    leave(EXIT_REJECTED if result["reproduced"] else EXIT_PASSED, "")
