"""No GPU is at hand: placement runs on a second logical CPU, and the choice of a GPU on made-up ones."""

import json
import subprocess
import sys

import pytest
import tensorflow as tf

from support.projects import ROOT
from trimtab import InputError
from trimtab.training.devices.choice import Device, device_bytes, use_device, why_no_gpu

ON_SECOND_DEVICE = """
import json, pathlib, sys
import tensorflow as tf
from tensorflow.python.framework import op_callbacks, ops
from support.jobs import TrainingJob, blobs, dense
from trimtab.training.blocks import BlockTrainer
from trimtab.training.strategies.in_step import InStep

[cpu] = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
train, advance, to_host, seen, crossed = BlockTrainer.train, InStep.advance, ops.EagerTensor.numpy, set(), []

def watched(trainer, weights, state, block, *rest):
    result = train(trainer, weights, state, block, *rest)
    optimizer = [variable.value for variable in trainer._network.model.optimizer.variables]
    seen.update(tensor.device[-5:] for tensor in (*block, *optimizer, *result.state, *result.weights))
    return result

def note(tensors):
    crossed.extend(one.shape.num_elements() * one.dtype.size for one in tensors if one.dtype != tf.resource)

def from_host(kind, inputs, *_, **__):
    note(one for one in inputs if isinstance(one, ops.EagerTensor) and one.device.endswith("CPU:0"))

def counted(*arguments):
    op_callbacks.add_op_callback(from_host)
    ops.EagerTensor.numpy = lambda tensor: note([tensor]) or to_host(tensor)
    try:
        return advance(*arguments)
    finally:
        ops.EagerTensor.numpy = to_host
        op_callbacks.clear_op_callbacks()

BlockTrainer.train, InStep.advance, found = watched, counted, []
for index in range(2):
    seen.clear(), crossed.clear()
    models = {"m": (dense("x = layers.Dense(1000)(x)"), {})}
    job = TrainingJob(pathlib.Path(sys.argv[1], str(index)), blobs(99), models, shards=2, epochs=2)
    result = job.train_here(device=f"/device:CPU:{index}").result()
    found.append([sorted(seen), result["placements"], result["models"][0]["weights_sha256"], sum(crossed)])
print(json.dumps(found))
"""


def test_blocks_weights_and_state_stay_on_the_chosen_device_and_that_is_recorded(tmp_path):
    command = [sys.executable, "-c", ON_SECOND_DEVICE, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT / "tests")
    assert done.returncode == 0, done.stderr
    first, second = json.loads(done.stdout)
    assert first[:2] == [["CPU:0"], {"0": "CPU:0"}]
    assert second[:3] == [["CPU:1"], {"0": "CPU:1"}, first[2]]
    # The bytes that operations take from the first device, or that are read on the host. The weights have 52,000.
    assert second[3] < 1000 and first[3] > 10 * 52_000


@pytest.mark.parametrize(
    ("has_cuda", "files", "in_pod", "cause"),
    [
        (False, ["dev/nvidia0"], False, "a CPU-only build"),
        (True, [], False, "This machine has no NVIDIA driver"),
        (True, [], True, "This node has no NVIDIA driver"),
        (True, ["proc/driver/nvidia/version", "dev/nvidiactl"], True, "no GPU was given to this pod"),
        (True, ["proc/driver/nvidia/version"], False, "no GPU was given to this container"),
        (True, ["proc/driver/nvidia/version", "dev/nvidia3"], True, "the CUDA libraries"),
        (True, ["usr/local/nvidia/lib64/libcuda.so.1", "dev/nvidia0"], True, "add that to LD_LIBRARY_PATH"),
    ],
)
def test_the_cause_of_a_missing_gpu_is_told(tmp_path, monkeypatch, has_cuda, files, in_pod, cause):
    for name in ("CUDA_VISIBLE_DEVICES", "KUBERNETES_SERVICE_HOST", "LD_LIBRARY_PATH"):
        monkeypatch.delenv(name, raising=False)
    if in_pod:
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert cause in why_no_gpu(has_cuda, tmp_path)


def test_each_worker_of_a_host_takes_its_own_gpu_with_growth_or_a_limit(monkeypatch):
    calls = []
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: ["first", "second"])
    monkeypatch.setattr(tf.config, "set_visible_devices", lambda gpu, kind: calls.append(gpu))
    monkeypatch.setattr(tf.config, "set_logical_device_configuration", lambda gpu, to: calls.append(to[0].memory_limit))
    monkeypatch.setattr(tf.config.experimental, "set_memory_growth", lambda gpu, on: calls.append(f"{gpu} grows"))
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda gpu: {"device_name": gpu.title()})
    use_device("gpu", 0)
    assert use_device("gpu", 1, memory_mb=512).description == "Second (GPU 1 of its host)"
    assert calls == ["first", "first grows", "second", 512]
    with pytest.raises(InputError, match="sees 2 GPUs and each worker needs one"):
        use_device("gpu", 2)


def test_a_devices_size_is_read_with_the_settings_of_this_process():
    assert device_bytes(Device("/device:CPU:0", "CPU")) > 0
