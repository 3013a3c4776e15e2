"""Chooses a process's device. Run as a module, it prints what GPUs TensorFlow sees."""

import json
import os
import shutil

import tensorflow as tf

from trimtab.errors import InputError


def why_no_gpu() -> str:
    if not tf.test.is_built_with_cuda():
        return "This TensorFlow is a CPU-only build: install Trimtab's `gpu` extra"
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "CUDA_VISIBLE_DEVICES hides every GPU: unset it"
    if not shutil.which("nvidia-smi") and not os.path.exists("/dev/nvidiactl"):
        return "No NVIDIA driver is visible: install one, or give the container a GPU"
    return "There is a driver, so the CUDA libraries are probably missing: install Trimtab's `gpu` extra"


def use_device(device: str, local_index: int = 0) -> str:
    """Call it before any other use of TensorFlow. Returns the device's name."""
    gpus = tf.config.list_physical_devices("GPU")
    if device == "cpu":
        tf.config.set_visible_devices([], "GPU")
        return "CPU"
    if not gpus:
        raise InputError(f"train.device is gpu, but TensorFlow sees no GPU. {why_no_gpu()}; or set train.device: cpu.")
    if local_index >= len(gpus):
        raise InputError(
            f"train.workers is at least {local_index + 1}, but TensorFlow sees {len(gpus)} GPUs and each worker needs "
            "one. Use fewer workers; shards can stay as it is."
        )
    tf.config.set_visible_devices(gpus[local_index], "GPU")
    tf.config.experimental.set_memory_growth(gpus[local_index], True)
    return str(tf.config.experimental.get_device_details(gpus[local_index]).get("device_name", "GPU"))


def use_available_device(device: str) -> None:
    """For the steps after training, which may be given no GPU and need none."""
    use_device(device if tf.config.list_physical_devices("GPU") else "cpu")


if __name__ == "__main__":
    try:
        use_device("gpu", int(os.environ["TRIMTAB_LOCAL_INDEX"]))
        print(json.dumps(""))
    except InputError as error:
        print(json.dumps(str(error)))
