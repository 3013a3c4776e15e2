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
from support.jobs import TrainingJob, blobs, dense
from trimtab.training.blocks import BlockTrainer

[cpu] = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
train, seen = BlockTrainer.train, set()

def watched(trainer, weights, state, block, *rest):
    result = train(trainer, weights, state, block, *rest)
    optimizer = [variable.value for variable in trainer._network.model.optimizer.variables]
    seen.update(tensor.device[-5:] for tensor in (*block, *optimizer, *result.state, *result.weights))
    return result

BlockTrainer.train, found = watched, []
for index in range(2):
    seen.clear()
    job = TrainingJob(pathlib.Path(sys.argv[1], str(index)), blobs(99), {"m": (dense(), {})}, shards=2, epochs=2)
    result = job.train_here(device=f"/device:CPU:{index}").result()
    found.append([sorted(seen), result["placements"], result["models"][0]["weights_sha256"]])
print(json.dumps(found))
"""


def test_blocks_weights_and_state_are_on_the_chosen_device_and_that_is_recorded(tmp_path):
    command = [sys.executable, "-c", ON_SECOND_DEVICE, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT / "tests")
    assert done.returncode == 0, done.stderr
    first, second = json.loads(done.stdout)
    assert first[:2] == [["CPU:0"], {"0": "CPU:0"}]
    assert second == [["CPU:1"], {"0": "CPU:1"}, first[2]]


@pytest.mark.parametrize(
    ("has_cuda", "files", "in_pod", "cause"),
    [
        (False, ["dev/nvidia0"], False, "a CPU-only build"),
        (True, [], False, "This machine has no NVIDIA driver"),
        (True, [], True, "This node has no NVIDIA driver"),
        (True, ["proc/driver/nvidia/version", "dev/nvidiactl"], True, "no GPU was given to this pod"),
        (True, ["proc/driver/nvidia/version"], False, "no GPU was given to this container"),
        (True, ["proc/driver/nvidia/version", "dev/nvidia3"], True, "the CUDA libraries"),
    ],
)
def test_the_cause_of_a_missing_gpu_is_told(tmp_path, monkeypatch, has_cuda, files, in_pod, cause):
    for name in ("CUDA_VISIBLE_DEVICES", "KUBERNETES_SERVICE_HOST"):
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
