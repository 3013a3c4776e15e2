"""No GPU is at hand: the device test runs on a CPU with injected faults, and NVML is a stand-in."""

import importlib.util
import random
import socket
import sqlite3
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import keras
import numpy as np
import psutil
import pynvml
import pytest
import tensorflow as tf

from support.faulty_devices import CPU, Faulty, stuck_bit
from support.jobs import TrainingJob, blobs
from trimtab import InputError
from trimtab.doctor import devices, entry, store, tracking
from trimtab.doctor.device_report import device_report
from trimtab.doctor.findings import DeviceRequest
from trimtab.store.events import EventWriter
from trimtab.store.location import Location
from trimtab.training import worker
from trimtab.training.devices import verdict as device_verdict
from trimtab.training.devices.checks import Plan, Probe
from trimtab.training.devices.choice import Device
from trimtab.training.devices.verdict import full_plan, judge, require_sound
from trimtab.workers.protocol import Place, events_folder

PLAN = Plan(1 << 20, (1.0,))
BUS = "0000:3b:00.0"


def test_a_stuck_bit_is_found_with_its_place_once_the_fill_reaches_it():
    verdict = judge(CPU, Faulty(spoil_words=stuck_bit(3_000_000, 1)), Plan(4 << 20, (0.5, 0.75)))
    assert (verdict.passed, verdict.details["cause"]) == (False, "memory")
    assert [len(stage["faults"]) for stage in verdict.details["stages"]] == [0, 0, 2]
    assert f"at byte 3,000,000 of the fill: wrote {375_000:#018x}, read {375_002:#018x}" in verdict.message


def test_two_addresses_that_share_a_cell_are_found():
    verdict = judge(CPU, Faulty(spoil_words=lambda words, start: start or words.put(8, words[24])), PLAN)
    assert "the pattern 'address' read back wrong in 1 word, first at byte 64" in verdict.message


def test_a_small_error_in_the_exact_product_is_a_fault_and_a_gpus_rounding_is_not():
    def ten_bits(result, _):
        if (result != result.round()).any():
            result[...] = result.astype(np.float16)

    wrong = judge(CPU, Faulty(spoil_result=lambda result, _: result.put(0, result.flat[0] + 0.001)), PLAN)
    assert (wrong.passed, wrong.details["cause"]) == (False, "wrong_result")
    assert judge(CPU, rounding := Faulty(spoil_result=ten_bits), PLAN).passed and rounding.fired


def test_memory_that_another_program_holds_is_no_fault():
    def refuse(_, start):
        if start >= 1 << 19:
            raise tf.errors.ResourceExhaustedError(None, None, "OOM")

    verdict = judge(CPU, Faulty(spoil_words=refuse), PLAN)
    assert (verdict.passed, verdict.details["cause"]) == (None, "memory_taken")


@pytest.mark.parametrize(("available", "filled"), [(1 << 40, 256 << 20), (100 << 20, 25 << 20)])
def test_a_cpus_test_takes_a_small_share_of_the_hosts_memory(monkeypatch, available, filled):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=1 << 41, available=available))
    assert full_plan(CPU).memory_bytes == filled


@pytest.fixture
def gpu(monkeypatch):
    """Judges a GPU that is the CPU. The real NVML package is there, with the driver's answers replaced."""

    def unsupported(*_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    def judged(uncorrected=(0, 0), corrected=(0, 0), remapping=(0, 0, 0, 0)):
        counts = {
            pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED: uncorrected,
            pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED: corrected,
        }
        probe = Faulty()
        answers = dict.fromkeys(("UUID", "VbiosVersion", "Temperature", "RetiredPagesPendingStatus"), unsupported) | {
            "HandleByPciBusId": {BUS: "handle"}.__getitem__,
            "Serial": {"handle": "1324021012345"}.__getitem__,
            "RemappedRows": lambda _: remapping,
            "TotalEccErrors": (lambda _, kind, period: counts[kind][probe.filled > 0]) if corrected else unsupported,
        }
        for name, answer in answers.items():
            monkeypatch.setattr(pynvml, f"nvmlDeviceGet{name}", answer)
        for name in ("nvmlInit", "nvmlShutdown", "nvmlSystemGetDriverVersion"):
            monkeypatch.setattr(pynvml, name, lambda: "580.1")
        return judge(Device("/device:GPU:0", "Model X (GPU 1 of its host)"), probe, PLAN)

    monkeypatch.setattr(device_verdict, "pci_bus_id", lambda device: BUS)
    return judged


@pytest.mark.parametrize(
    ("counters", "passed", "cause", "said"),
    [
        ({"corrected": (7, 7)}, True, None, "no ECC error"),
        ({"corrected": None}, True, None, "it gives no ECC counters"),
        ({"corrected": (7, 9)}, None, "ecc_corrected", "ECC corrected 2 errors"),
        ({"uncorrected": (1, 4)}, False, "ecc", "4 uncorrected ECC errors since the driver loaded, 3 of them during"),
        ({"remapping": (0, 1, 0, 1)}, False, "ecc", "remapping a row failed"),
    ],
)
def test_ecc_counters_are_read_before_and_after(gpu, counters, passed, cause, said):
    verdict = gpu(**counters)
    assert (verdict.passed, verdict.details["cause"]) == (passed, cause)
    assert said in verdict.message


@pytest.mark.parametrize(
    ("processes", "used_mib", "cause"), [(1, 900, None), (2, 900, "in_use"), (0, 30_000, "in_use")]
)
def test_a_gpu_that_another_program_uses_is_not_filled(gpu, monkeypatch, processes, used_mib, cause):
    gpu()
    monkeypatch.setattr(pynvml, "nvmlDeviceGetComputeRunningProcesses", lambda _: [None] * processes)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", lambda _: SimpleNamespace(used=used_mib << 20))
    stand_ins = {
        "use_device": Device("/device:GPU:0", "Model X"),
        "pci_bus_id": BUS,
        "Probe": Faulty(),
        "full_plan": Plan(3 << 20, (1.0,)),
    }
    for name, answer in stand_ins.items():
        monkeypatch.setattr(devices, name, lambda *_, answer=answer: answer)
    (verdict,) = devices.run(DeviceRequest(0, True, False, print)).result["checks"]
    assert (verdict["passed"], verdict["details"]["cause"]) == (None if cause else True, cause)
    assert verdict["details"]["plan"]["memory_bytes"] == (2 if cause else 3) << 20


def test_the_report_names_the_card_and_gives_the_evidence(gpu):
    stuck = judge(CPU, Faulty(spoil_words=stuck_bit(800, 0)), PLAN)
    text = device_report([gpu(uncorrected=(1, 4)).model_dump(), stuck.model_dump()])
    for part in ("FAILED: Model X", BUS, "serial number: 1324021012345", "driver: 580.1", "4 (before the test: 1)"):
        assert part in text
    assert "- the pattern '0xAA' read back wrong in 1 word, first at byte 800" in text


def test_the_quick_form_leaves_random_numbers_and_layer_names_alone():
    def draws(before):
        keras.backend.clear_session()
        keras.utils.set_random_seed(3)
        before(CPU)
        drawn = random.random(), np.random.rand(), float(tf.random.uniform([])), float(keras.random.uniform([]))
        return drawn, keras.layers.Dense(1).name

    assert draws(require_sound) == draws(lambda device: None)


def test_a_worker_with_a_bad_device_names_it_and_does_not_train(tmp_path, monkeypatch):
    job, probe = TrainingJob(tmp_path, blobs(9), {"m": ("linear", {})}), Faulty(spoil_words=stuck_bit(800, 0))
    monkeypatch.setattr(device_verdict, Probe.__name__, lambda device: probe)
    monkeypatch.setattr(worker.Pulse, "start", lambda pulse: None)
    job.start = 0
    with pytest.raises(InputError, match=f"Its device, CPU on {socket.gethostname()}, failed the test before training"):
        worker.work(job.folder, Place(0), EventWriter(events_folder(job.folder), 0))
    assert probe.fired and not job.events("epoch")


def test_no_gpu_is_a_warning_only_where_there_is_a_driver(tmp_path):
    assert devices._gpus([], tmp_path).passed
    (tmp_path / "dev").mkdir()
    (tmp_path / "dev/nvidia0").touch()
    verdict = devices._gpus([], tmp_path)
    assert (verdict.passed, verdict.details["cause"]) == (None, "gpu_unseen") and verdict.details["remedy"]


def test_a_light_install_is_told_what_it_lacks(monkeypatch, tmp_path):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name: None if name in ("pyspark", "tensorflow") else find(name)
    )
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    result = entry.diagnose(str(tmp_path), ["spark", "device"], False, print)
    remedies = {check["name"]: check["details"]["remedy"] for check in result["checks"] if check["passed"] is False}
    assert (result["exit_status"], list(remedies)) == (2, ["java", "spark", "tensorflow"])
    assert "openjdk" in remedies["java"] and "`spark`" in remedies["spark"] and "`train`" in remedies["tensorflow"]


def test_the_store_is_left_as_it_was(tmp_path):
    (tmp_path / "file").touch()
    places = (tmp_path, tmp_path / "not/yet", tmp_path / "file", tmp_path / "file/below")
    checks = [store.run(Location.of(place)).result["checks"][0] for place in places]
    assert [check["details"]["cause"] == "unusable" for check in checks] == [False, False, True, True]
    assert [path.name for path in tmp_path.rglob("*")] == ["file"]


def test_a_database_that_is_not_mlflows_is_neither_made_nor_changed(tmp_path):
    file = tmp_path / "mlflow.db"
    assert tracking.check(f"sqlite:///{file}").passed and not file.exists()
    sqlite3.connect(file).execute("CREATE TABLE theirs (x)").connection.close()
    before = file.read_bytes()
    assert tracking.check(f"sqlite:///{file}").details["cause"] == "bad_database"
    assert file.read_bytes() == before


@contextmanager
def answering(status, body):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (200, b"{}", None),
        (401, b"You are not authenticated.", "credentials"),
        (403, b"Invalid Host header - possible DNS rebinding attack detected", "host_refused"),
        (403, b"Permission denied", "forbidden"),
        (200, b"<html>Another site</html>", "refused"),
        (503, b"No healthy upstream", "away"),
    ],
)
def test_mlflows_refusals_are_told_apart(monkeypatch, status, body, cause):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with answering(status, body) as uri:
        verdict = tracking.check(uri)
    assert verdict.details["cause"] == cause, verdict.message


def test_an_mlflow_that_never_answers_is_given_up_on(monkeypatch, tmp_path):
    monkeypatch.setitem(entry._SECONDS, "mlflow", 4)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{silent.getsockname()[1]}")
        result = entry.diagnose(str(tmp_path), ["mlflow"], False, print)
    assert (result["exit_status"], result["checks"][0]["details"]["cause"]) == (2, "no_answer")
