"""`trimtab doctor`: whether this machine can run a pipeline, and what to do where it cannot."""

import importlib.util
import os
from collections.abc import Callable, Collection, Iterator
from typing import Any

from trimtab.doctor.findings import DeviceRequest, sound, unmet_requirement, unsound
from trimtab.doctor.store import remedy_for
from trimtab.doctor.tracking import AWAY_REMEDY
from trimtab.errors import EXIT_BAD_INPUT, EXIT_PASSED, EXIT_REJECTED, InputError, TrimtabError, suggest
from trimtab.preflight.machine import GET_JAVA, check_java
from trimtab.process import isolation
from trimtab.process.isolation import TookTooLong, call_aside
from trimtab.runs.results import FORMAT, Verdict
from trimtab.spec.secrets import Scrubber
from trimtab.store.location import Location
from trimtab.workers.kubernetes.objects import IMAGE_VARIABLE

CHECKS = ("java", "spark", "tensorflow", "gpus", "device", "store", "mlflow", "network")

Say = Callable[[str], None]

_SECONDS = {"spark": 300, "tensorflow": 300, "device": 1800, "store": 60, "mlflow": 60, "network": 600}
_SPARK_REMEDY = "Use Java 17 or 21, and check SPARK_HOME, SPARK_CONF_DIR and JAVA_TOOL_OPTIONS where they are set."
_TENSORFLOW_REMEDY = "Install Trimtab's `train` or `gpu` extra in a new environment. An x86 CPU must have AVX."
_NETWORK_REMEDY = "Check that the Kubernetes API answers, and see `kubectl events` in the namespace."
_GPU_REMEDY = "Match the driver to TensorFlow's CUDA version. If it does match, send the report to the supplier."


def diagnose(store: str, only: Collection[str], is_quick: bool, say: Say) -> dict[str, Any]:
    """What `--json` prints. An empty `only` means every check."""
    for name in only:
        if name not in CHECKS:
            raise InputError(f"--only: there is no check '{name}'. {suggest(name, CHECKS)}")
    wanted, scrub = only or CHECKS, Scrubber()
    checks = list(_checks(Location.of(store), wanted, is_quick, say))
    failed = [check.name for check in checks if check.passed is False]
    exit_status = EXIT_REJECTED if "device" in failed else EXIT_BAD_INPUT if failed else EXIT_PASSED
    return {
        "format": FORMAT,
        "status": {EXIT_PASSED: "passed", EXIT_REJECTED: "rejected"}.get(exit_status, "failed"),
        "exit_status": exit_status,
        "message": f"Failed: {', '.join(dict.fromkeys(failed))}." if failed else "",
        "checks": [{**check.model_dump(), "message": scrub(check.message)} for check in checks],
    }


def _checks(store: Location, wanted: Collection[str], is_quick: bool, say: Say) -> Iterator[Verdict]:
    if {"java", "spark"} & set(wanted):
        yield (java := _java())
        if "spark" in wanted:
            yield _spark(bool(java.passed), say)
    if {"tensorflow", "gpus", "device"} & set(wanted):
        yield from _devices("device" in wanted, is_quick, say)
    if "store" in wanted:
        yield from _ask("store", "store", store, remedy_for(store), say)[0]
    if "mlflow" in wanted:
        yield from _ask("mlflow", "tracking", store, AWAY_REMEDY, say)[0]
    if "network" in wanted:
        yield _network(say)


def _java() -> Verdict:
    try:
        return sound("java", f"{check_java()}.")
    except InputError as error:
        return unsound("java", "no_java", str(error).removesuffix(GET_JAVA).strip(), GET_JAVA)


def _spark(has_java: bool, say: Say) -> Verdict:
    if problem := _not_installed("spark", "pyspark", "spark", "reading a source"):
        return problem
    if not has_java:
        return unsound("spark", "not_tried", "Not started, since it needs Java.", "Mend Java first.", None)
    return _ask("spark", "spark", None, _SPARK_REMEDY, say)[0][0]


def _devices(tests_device: bool, is_quick: bool, say: Say) -> Iterator[Verdict]:
    """A process for each GPU, which gives its memory back, and may crash without hiding the others."""
    if problem := _not_installed("tensorflow", "tensorflow", "train", "training"):
        verdicts, gpus = [problem], 0
    else:
        request = DeviceRequest(None, tests_device, is_quick, isolation.say)
        verdicts, gpus = _ask("tensorflow", "devices", request, _TENSORFLOW_REMEDY, say)
    yield from verdicts
    if not verdicts[0].passed:
        for name in ("gpus", "device")[: 1 + tests_device]:
            yield unsound(name, "not_tried", "Not looked at, since that needs TensorFlow.", "Mend that first.", None)
    for index in range(gpus * tests_device):
        (verdict,), _ = _ask("device", "devices", DeviceRequest(index, True, is_quick, isolation.say), _GPU_REMEDY, say)
        if "device" not in verdict.details:
            verdict.message = f"GPU {index}: {verdict.message}"
        yield verdict


def _network(say: Say) -> Verdict:
    if not os.environ.get(IMAGE_VARIABLE):
        return sound("network", "Workers are not pods here. To probe a cluster, run this in the release's toolbox.")
    return _ask("network", "network", None, _NETWORK_REMEDY, say)[0][0]


def _not_installed(name: str, module: str, extra: str, use: str) -> Verdict | None:
    remedy = f"Install Trimtab with its `{extra}` extra, or with `all`."
    if not importlib.util.find_spec(module):
        return unsound(name, "not_installed", f"{module} is not installed, and {use} needs it.", remedy)
    return unsound(name, "wrong_version", problem, remedy) if (problem := unmet_requirement(extra)) else None


def _ask(name: str, module: str, argument: Any, remedy: str, say: Say) -> tuple[list[Verdict], int]:
    """The verdicts, and how many GPUs were found. A process that fails or hangs is a verdict too."""
    say(f"checking {name}")
    try:
        result = call_aside(f"trimtab.doctor.{module}", argument, say, _SECONDS[name]).result
    except TrimtabError as error:
        cause = "no_answer" if isinstance(error, TookTooLong) else "broken"
        return [unsound(name, cause, f"The check did not finish: {error}", remedy)], 0
    return list(map(Verdict.model_validate, result["checks"])), result.get("gpus", 0)
