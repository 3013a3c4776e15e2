"""Chooses a process's device. Run as a module, it prints why a worker would get no GPU."""

import json
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import tensorflow as tf

from trimtab.errors import InputError
from trimtab.serving.tensorflow_internals import device_facts

_MOUNTED_DRIVER = "usr/local/nvidia/lib64"
"""Where GKE puts it."""


@dataclass(frozen=True)
class Device:
    name: str
    """TensorFlow's, such as `/device:GPU:0`."""
    description: str

    @property
    def is_gpu(self) -> bool:
        return "GPU" in self.name


def why_no_gpu(has_cuda: bool, root: Path = Path("/")) -> str:
    """A container sees its node's driver in /proc, but has files in /dev only for the GPUs that it was given."""
    in_pod = "KUBERNETES_SERVICE_HOST" in os.environ
    if not has_cuda:
        return "This TensorFlow is a CPU-only build: install Trimtab's `gpu` extra, or use the CUDA image"
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "CUDA_VISIBLE_DEVICES hides every GPU: unset it"
    if any((root / _MOUNTED_DRIVER).glob("libcuda.so*")) and _MOUNTED_DRIVER not in os.getenv("LD_LIBRARY_PATH", ""):
        return f"The driver is mounted at /{_MOUNTED_DRIVER}: add that to LD_LIBRARY_PATH, or use the CUDA image"
    if any(root.glob("dev/nvidia[0-9]*")) or ((root / "dev/dxg").exists() and shutil.which("nvidia-smi")):
        return "There is a driver and a GPU, so the CUDA libraries are probably missing: install Trimtab's `gpu` extra"
    if not (root / "proc/driver/nvidia/version").exists():
        remedy = "choose GPU nodes with kubernetes.workers.node_selector" if in_pod else "install one"
        return f"This {'node' if in_pod else 'machine'} has no NVIDIA driver: {remedy}"
    if in_pod:
        return "The node has a driver, but no GPU was given to this pod: check the device plugin and runtimeClassName"
    return "There is a driver, but no GPU was given to this container: start it with one (`--gpus all`)"


def use_device(kind: str, local_index: int = 0, memory_mb: int | None = None) -> Device:
    """Makes one GPU, or none, visible. Call it before any other use of TensorFlow."""
    gpus = tf.config.list_physical_devices("GPU")
    if kind == "cpu":
        tf.config.set_visible_devices([], "GPU")
        return Device("/device:CPU:0", "CPU")
    if not gpus:
        cause = why_no_gpu(tf.test.is_built_with_cuda())
        raise InputError(f"train.device is gpu, but TensorFlow sees no GPU. {cause}; or set train.device: cpu.")
    if local_index >= len(gpus):
        raise InputError(
            f"train.workers is at least {local_index + 1}, but TensorFlow sees {len(gpus)} GPUs and each worker needs "
            "one. Use fewer workers; shards can stay as it is."
        )
    gpu = gpus[local_index]
    tf.config.set_visible_devices(gpu, "GPU")
    if memory_mb:
        tf.config.set_logical_device_configuration(gpu, [tf.config.LogicalDeviceConfiguration(memory_mb)])
    else:
        tf.config.experimental.set_memory_growth(gpu, True)
    model = tf.config.experimental.get_device_details(gpu).get("device_name", "GPU")
    return Device("/device:GPU:0", f"{model} (GPU {local_index} of its host)")


def device_bytes(device: Device) -> int:
    """The memory that TensorFlow may use on a GPU. For a CPU it gives a figure that means nothing."""
    return device_facts(device.name).memory_bytes


def pci_bus_id(device: Device) -> str:
    """Such as `0000:00:1e.0`; empty where TensorFlow does not tell."""
    found = re.search(r"pci bus id: ([0-9a-fA-F:.]+)", device_facts(device.name).description)
    return found[1] if found else ""


def use_available_device(kind: str, trains: bool = False) -> None:
    """For the steps after training, which may be given no GPU and need none.

    Unless one `trains`, a GPU multiplies with all of float32: its usual 10 bits make results vary with the batch size.
    """
    tf.config.experimental.enable_tensor_float_32_execution(trains)
    use_device(kind if tf.config.list_physical_devices("GPU") else "cpu")


if __name__ == "__main__":
    try:
        use_device("gpu", int(os.environ["TRIMTAB_LOCAL_INDEX"]))
        print(json.dumps(""))
    except InputError as error:
        print(json.dumps(str(error)))
