"""What NVIDIA's management library knows of a GPU: which one it is, and its ECC counters."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

Readings = dict[str, Any]

UNCORRECTED, CORRECTED = (
    "uncorrected ECC errors since the driver loaded",
    "corrected ECC errors since the driver loaded",
)
_RETIRING, _REMAPPING, _UNMAPPED = "pages wait to be retired", "rows wait to be remapped", "remapping a row failed"
_PROCESSES, _USED = "processes that compute on it", "memory in use (MiB)"
_OWN_MIB = 2048
"""More than the driver and one idle process take."""


def read_gpu(pci_bus_id: str) -> Readings:
    """By the readings' names. What the GPU does not support is left out; without NVML there is only a reason."""
    try:
        import pynvml as nvml
    except ImportError:
        return {"NVML": "not installed: it comes with Trimtab's `gpu` extra"}
    try:
        nvml.nvmlInit()
    except nvml.NVMLError as error:
        return {"NVML": f"not available: {error}"}
    readings: Readings = {}
    try:
        # Not by its index: CUDA numbers the GPUs in another order, and may see only some.
        gpu = nvml.nvmlDeviceGetHandleByPciBusId(pci_bus_id)
        for name, read in _readers(nvml, gpu).items():
            with suppress(nvml.NVMLError):
                readings[name] = read()
    except nvml.NVMLError as error:
        readings["NVML"] = f"does not find the GPU: {error}"
    finally:
        with suppress(nvml.NVMLError):
            nvml.nvmlShutdown()
    return readings


def ecc_fault(before: Mapping[str, Any], after: Mapping[str, Any]) -> str:
    """What makes the GPU unfit, from the readings before and after a test; empty if nothing does."""
    if count := after.get(UNCORRECTED):
        return f"it has {count:,} {UNCORRECTED}, {count - before.get(UNCORRECTED, 0):,} of them during this test"
    return next((f"NVML says that {name}" for name in (_UNMAPPED, _REMAPPING, _RETIRING) if after.get(name)), "")


def is_shared(readings: Mapping[str, Any]) -> bool:
    """Whether a process besides this one uses the GPU. A container may see only the memory that others hold."""
    return bool(readings.get(_PROCESSES, 0) > 1 or readings.get(_USED, 0) > _OWN_MIB)


def _readers(nvml: Any, gpu: Any) -> dict[str, Callable[[], Any]]:
    def errors(kind: int, period: int) -> Callable[[], Any]:
        return lambda: nvml.nvmlDeviceGetTotalEccErrors(gpu, kind, period)

    lost, mended = nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nvml.NVML_MEMORY_ERROR_TYPE_CORRECTED
    return {
        "serial number": lambda: nvml.nvmlDeviceGetSerial(gpu),
        "UUID": lambda: nvml.nvmlDeviceGetUUID(gpu),
        "VBIOS": lambda: nvml.nvmlDeviceGetVbiosVersion(gpu),
        "driver": nvml.nvmlSystemGetDriverVersion,
        "temperature (C)": lambda: nvml.nvmlDeviceGetTemperature(gpu, nvml.NVML_TEMPERATURE_GPU),
        _PROCESSES: lambda: len(nvml.nvmlDeviceGetComputeRunningProcesses(gpu)),
        _USED: lambda: nvml.nvmlDeviceGetMemoryInfo(gpu).used >> 20,
        UNCORRECTED: errors(lost, nvml.NVML_VOLATILE_ECC),
        CORRECTED: errors(mended, nvml.NVML_VOLATILE_ECC),
        "uncorrected ECC errors in its life": errors(lost, nvml.NVML_AGGREGATE_ECC),
        "corrected ECC errors in its life": errors(mended, nvml.NVML_AGGREGATE_ECC),
        _RETIRING: lambda: bool(nvml.nvmlDeviceGetRetiredPagesPendingStatus(gpu)),
        _REMAPPING: lambda: bool(nvml.nvmlDeviceGetRemappedRows(gpu)[2]),
        _UNMAPPED: lambda: bool(nvml.nvmlDeviceGetRemappedRows(gpu)[3]),
    }
