"""Looks at the TensorFlow build and its GPUs, and tests one device."""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from trimtab.doctor.findings import DeviceRequest, findings, sound, unsound
from trimtab.runs.context import Outcome
from trimtab.runs.results import Verdict
from trimtab.training.devices import nvml
from trimtab.training.devices.checks import QUICK, Probe, Stage
from trimtab.training.devices.choice import pci_bus_id, use_device, why_no_gpu
from trimtab.training.devices.verdict import full_plan, judge


def run(request: DeviceRequest) -> Outcome:
    if request.gpu is not None:
        return findings(_test("gpu", request))
    gpus = tf.config.list_physical_devices("GPU")
    use_device("cpu")
    tested = [_test("cpu", request)] if request.tests_device and not gpus else []
    return findings(_build(), _gpus(gpus), *tested, gpus=len(gpus))


def _build() -> Verdict:
    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    model.train_on_batch(np.ones((2, 1)), np.ones((2, 1)))
    built = tf.sysconfig.get_build_info()
    kind = "for CPUs only"
    if tf.test.is_built_with_cuda():
        kind = f"for CUDA {built.get('cuda_version') or ''}".rstrip()
    return sound("tensorflow", f"TensorFlow {tf.__version__}, built {kind}, trains a Keras {keras.__version__} model.")


def _gpus(gpus: list[tf.config.PhysicalDevice], root: Path = Path("/")) -> Verdict:
    if gpus:
        names = [tf.config.experimental.get_device_details(gpu).get("device_name", "GPU") for gpu in gpus]
        return sound("gpus", f"TensorFlow sees {len(names)}: {', '.join(names)}.", gpus=names)
    why = f"{why_no_gpu(tf.test.is_built_with_cuda(), root)}."
    if any(root.glob("dev/nvidia[0-9]*")) or (root / "proc/driver/nvidia/version").exists():
        return unsound(
            "gpus", "gpu_unseen", "There is an NVIDIA driver, but TensorFlow sees no GPU.", why, None, gpus=[]
        )
    return sound("gpus", f"There is no GPU, so training runs on the CPU. If you expected one: {why}", gpus=[])


def _test(kind: str, request: DeviceRequest) -> Verdict:
    device = use_device(kind, request.gpu or 0)

    def tell(stage: Stage) -> None:
        if device.is_gpu and stage.fraction:
            request.say(f"{device.description}: tested with {stage.filled_bytes / 2**20:,.0f} MiB filled")

    # Filling the memory could make another program run out, and lose its work.
    is_spared = device.is_gpu and not request.is_quick and nvml.is_shared(nvml.read_gpu(pci_bus_id(device)))
    verdict = judge(device, Probe(device.name), QUICK if request.is_quick or is_spared else full_plan(device), tell)
    if is_spared and verdict.passed:
        verdict.passed = None
        verdict.message += " Another program uses it, so its memory was not filled."
        verdict.details |= {"cause": "in_use", "remedy": "Test again when nothing else runs on it."}
    return verdict
