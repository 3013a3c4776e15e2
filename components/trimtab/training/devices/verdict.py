"""Runs the device test, in full or quickly, and says what came of it."""

import re
import socket
from collections.abc import Callable, Iterable
from dataclasses import asdict, replace

import psutil
import tensorflow as tf

from trimtab.errors import InputError
from trimtab.runs.results import Verdict
from trimtab.training.devices import memory, nvml
from trimtab.training.devices.checks import PATTERNS, QUICK, Fault, Plan, Probe, Stage, examine, first_fault
from trimtab.training.devices.choice import Device, device_bytes, pci_bus_id

_MOST_HOST_BYTES, _HOST_SHARE = 256 << 20, 0.25
_ENOUGH_FILLED = 0.9
_USES_CUDNN = re.compile("Conv[23][Dd]|Cudnn|FusedBatchNorm|MaxPool|AvgPool")
_REMEDY = "Train on another device, and send the report to the supplier."
_ECC_REMEDY = "Have the GPU reset or its machine restarted. If errors come back, send the report to the supplier."


def require_sound(device: Device) -> None:
    """The quick form, for a worker that is about to train."""
    if fault := first_fault(examine(Probe(device.name), QUICK)):
        raise InputError(
            f"Its device, {device.description} on {socket.gethostname()}, failed the test before training: "
            f"{fault.evidence}. Train on another one, and run `trimtab doctor --report FILE` there for the evidence."
        )


def require_cudnn(device: str, model: str, operations: Iterable[str]) -> None:
    """For a model that is about to train with these operations. A cuDNN may have no code for an older GPU."""
    if "GPU" not in device or not any(map(_USES_CUDNN.search, operations)):
        return
    try:
        fault = first_fault(examine(Probe(device), replace(QUICK, operations=("convolution",))))
        evidence = fault.evidence if fault else ""
    except tf.errors.OpError as error:
        evidence = " ".join(error.message.split())[:300]
    if evidence:
        raise InputError(
            f"Model '{model}' needs cuDNN, and a trial convolution failed on this GPU: {evidence}. The cuDNN of "
            "Trimtab's images needs compute capability 7.5, which a T4 has and a V100 or P100 has not. "
            "Use a newer GPU, or install a cuDNN that has code for this one."
        )


def full_plan(device: Device) -> Plan:
    """A GPU's free memory; a small share of the host's, which a full one would start to kill processes for."""
    if device.is_gpu:
        return Plan(device_bytes(device))
    free = min(psutil.virtual_memory().available, memory.host_bytes() - psutil.Process().memory_info().rss)
    return Plan(max(QUICK.memory_bytes, min(_MOST_HOST_BYTES, int(free * _HOST_SHARE))))


def judge(device: Device, probe: Probe, plan: Plan, on_stage: Callable[[Stage], None] = lambda stage: None) -> Verdict:
    bus = pci_bus_id(device) if device.is_gpu else ""
    before = nvml.read_gpu(bus) if bus else {}
    stages = examine(probe, plan, on_stage)
    after = nvml.read_gpu(bus) if bus else {}
    fault, reached = first_fault(stages), [stage for stage in stages if stage.is_complete]
    if not fault and (evidence := nvml.ecc_fault(before, after)):
        fault = Fault("ecc", evidence)
    passed, cause, remedy = None, None, ""
    if fault:
        passed, cause, said = False, fault.cause, fault.evidence
        remedy = _ECC_REMEDY if cause == "ecc" else _REMEDY
    elif not reached or reached[-1].fraction < _ENOUGH_FILLED:
        cause, said = "memory_taken", f"no fault, but memory ran out at {stages[-1].filled_bytes / 2**20:,.0f} MiB"
        remedy = "Stop the other programs that use it, and test again."
    elif corrected := after.get(nvml.CORRECTED, 0) - before.get(nvml.CORRECTED, 0):
        cause, said = "ecc_corrected", f"all results were right, but ECC corrected {corrected:,} errors during the test"
        remedy = "Test again. If the count keeps rising, send the report to the supplier."
    else:
        passed = True
        said = (
            f"{len(PATTERNS)} patterns read back right in up to {reached[-1].filled_bytes / 2**20:,.0f} MiB, "
            "and results match NumPy's at every batch size"
        )
        if device.is_gpu:
            said += "; no ECC error" if nvml.UNCORRECTED in after else "; it gives no ECC counters"
    details = {
        "cause": cause,
        "remedy": remedy,
        "device": device.description,
        "pci_bus_id": bus,
        "plan": {**asdict(plan), "patterns": PATTERNS},
        "stages": list(map(asdict, stages)),
        "nvml": {"before": before, "after": after},
    }
    return Verdict(name="device", passed=passed, message=f"{device.description}: {said}.", details=details)
