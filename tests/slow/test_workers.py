"""Groups of real worker processes, without Spark."""

import os
import signal
from collections import defaultdict

import numpy as np
import psutil
import pytest
from sklearn.metrics import roc_auc_score

from support.jobs import TrainingJob, assert_same_weights, blobs, builder, dense
from trimtab.serving.encoder import Encoding
from trimtab.serving.kinds.column import column_of
from trimtab.workers.protocol import EXIT_PEER_LOST, INDEX_VARIABLE, WorkerDied

YES_OR_NO = Encoding(
    [column_of("x", "tensor", shape=[4])], column_of("y", "class", values=["a", "b"], stored_as="int32")
)
SCORED = """
    class Highest(keras.metrics.Metric):
        def __init__(self):
            super().__init__(name="highest")
            self.value = self.add_variable((), "zeros")

        def update_state(self, y, predicted, sample_weight=None):
            self.value.assign(ops.maximum(self.value, ops.max(predicted)))

        def result(self):
            return self.value

    hidden = layers.BatchNormalization()(layers.Dropout(0.2)(ops.tanh(inputs["x"])))
    model = keras.Model(inputs, layers.Dense(1, activation="sigmoid")(hidden))
    metrics = [Highest()] if params["odd"] else [keras.metrics.AUC(name="area"), keras.metrics.Precision(name="exact")]
    model.compile(keras.optimizers.SGD(0.1), "binary_crossentropy", metrics=metrics)
    return model
"""
LARGE = """
    import os, socket, struct, psutil

    def note_bytes_sent(epoch, logs):
        sent = 0
        for connection in psutil.Process().net_connections("tcp"):
            with socket.fromfd(connection.fd, connection.family, connection.type) as copy:
                sent += struct.unpack_from("Q", copy.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 256), 120)[0]
        with open(f"{params['notes']}-{os.environ.get('TRIMTAB_WORKER_INDEX')}", "a") as notes:
            print(sent, file=notes)

    hidden = layers.Dropout(0.2)(layers.Dense(40_000, activation="tanh")(inputs["x"]))
    model = keras.Model(inputs, layers.Dense(outputs, activation="softmax")(hidden))
    model.compile(keras.optimizers.SGD(0.01), "sparse_categorical_crossentropy")
    model.trimtab_callbacks = [keras.callbacks.LambdaCallback(on_epoch_end=note_bytes_sent)]
    return model
"""
POISONED = dense("x = ops.sqrt(50 - x)")
# However late the test's signal is, training is not over by then.
WAITING = dense(
    after="""import os, time
        def wait(epoch, logs):
            while epoch == 9 and not os.path.exists(params["until"]):
                time.sleep(0.05)
        model.trimtab_callbacks = [keras.callbacks.LambdaCallback(on_epoch_begin=wait)]"""
)
DYING = dense(
    after="""import os
        def die(epoch, logs):
            if epoch == 1 and os.environ["TRIMTAB_WORKER_INDEX"] == "1":
                os.kill(os.getpid(), 9)
        model.trimtab_callbacks = [keras.callbacks.LambdaCallback(on_epoch_begin=die)]"""
)
SETTINGS = {"encoding": YES_OR_NO, "shards": 4, "epochs": 2, "batch_size": 4}


def rows():
    """Of four shards, the first has one batch more than the others, and the second a row too large for `POISONED`."""
    columns = blobs(641)
    columns["y"] = np.minimum(columns["y"], 1)
    columns["x"][200] = 77
    return columns


def sound(root):
    scored = {name: (builder(SCORED), {"odd": name == "odd"}) for name in ("auc", "odd")}
    return {**scored, "large": (builder(LARGE), {"notes": str(root / "sent")})}


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    """Among three workers, unlike two, the order of a sum's terms shows in its rounding."""
    root = tmp_path_factory.mktemp("three")
    return TrainingJob(root, rows(), {"bad": (POISONED, {}), **sound(root)}, workers=3, **SETTINGS).train_in_workers()


def test_a_model_that_diverges_on_one_shard_changes_no_bit_of_the_others(three, tmp_path):
    assert three.models()["bad"]["status"] == "diverged"
    assert three.models()["bad"]["message"].startswith("worker 1, shard 1, epoch 1, step ")
    fault = three.models()["bad"]["fault"]
    assert (fault["cause"], fault["operation"], fault["row_ids"]) == ("layer", "Sqrt", [200])
    assert np.load(f"{fault['folder']}/batch.npz")["column:x"].max() == 77
    without = TrainingJob(tmp_path, rows(), sound(tmp_path), workers=3, **SETTINGS).train_in_workers()
    for name, model in without.models().items():
        assert three.models()[name]["weights_sha256"] == model["weights_sha256"] is not None
        assert three.models()[name]["rows_per_epoch"] == [641, 641]


def test_validation_across_workers_equals_evaluate(three):
    for index, name, metrics in ((1, "auc", {"loss", "area", "exact"}), (2, "odd", {"loss", "highest"})):
        model = three.network(index).model
        model.set_weights(three.weights(name))
        expected = model.evaluate({"x": rows()["x"]}, rows()["y"], verbose=0, return_dict=True)
        assert set(expected) == metrics
        assert {key: three.models()[name]["validation"][key] for key in expected} == pytest.approx(expected, abs=1e-6)
    said = three.network(1).model
    said.set_weights(three.weights("auc"))
    exact = roc_auc_score(rows()["y"], said.predict({"x": rows()["x"]}, verbose=0))
    assert three.models()["auc"]["validation"]["auc"] == pytest.approx(exact, abs=1e-4)


def test_pods_train_as_local_workers_do_and_each_sends_less_than_twice_the_weights_in_a_round(three, tmp_path):
    models = {"bad": (POISONED, {}), "large": sound(tmp_path)["large"]}
    pods = TrainingJob(tmp_path, rows(), models, workers=3, **SETTINGS)
    statuses, log = pods.train_as_pods()
    assert 0 in statuses, log  # The first to finish may cut a slower one off.
    assert_same_weights(pods.weights("large"), three.weights("large"), 1e-5)
    assert pods.models()["bad"]["fault"]["row_ids"] == [200]
    size, rounds = sum(weight.nbytes for weight in pods.weights("large")), 3
    for worker in range(3):
        first, second = map(int, (tmp_path / f"sent-{worker}").read_text().split())
        assert 1 < (second - first) / rounds / size < 2
        assert (three.root / f"sent-{worker}").read_text().split()[:2] == ["0", "0"]


def test_a_pod_whose_peer_dies_says_so_by_its_status(tmp_path):
    statuses, log = TrainingJob(tmp_path, blobs(60), {"m": (DYING, {})}, shards=2, workers=2, epochs=2).train_as_pods()
    assert statuses == [EXIT_PEER_LOST, -signal.SIGKILL], log


def test_a_run_goes_on_for_more_epochs_on_another_number_of_workers(three, tmp_path):
    longer = {**SETTINGS, "epochs": 3}
    resumed = TrainingJob(three.root, rows(), sound(three.root), **longer).train_here()
    assert {event["epoch"] for event in resumed.events("epoch")} == {3}
    whole = TrainingJob(tmp_path, rows(), sound(tmp_path), **longer).train_here()
    for name in whole.models():
        assert_same_weights(resumed.weights(name), whole.weights(name), 1e-5)


def test_hopping_workers_are_never_idle_survive_sigterm_and_match_one_process(tmp_path):
    sent = tmp_path / "sent"
    models = {"a": (WAITING, {"until": str(sent)}), "bad": (POISONED, {}), "c": (dense(), {"batch_size": 8})}
    settings = {"encoding": YES_OR_NO, "shards": 3, "strategy": "hop", "epochs": 12, "batch_size": 16}
    job, signalled = TrainingJob(tmp_path / "two", rows(), models, workers=2, **settings), []

    def terminate_in_mid_run():
        if not signalled and job.events("diverged") and job.events("epoch"):
            signalled.append(job.events("ready")[1]["pid"])
            os.kill(signalled[0], signal.SIGTERM)
            sent.touch()

    with pytest.raises(WorkerDied, match="got SIGTERM, saved and left") as death:
        job.train_in_workers(terminate_in_mid_run)
    assert death.value.index == 1
    busy, seen = defaultdict(set), defaultdict(list)
    for visit in (visit for visit in job.events("visit") if visit["epoch"] == 1):
        busy[visit["turn"]].add(visit["worker"])
        seen[visit["model"]].append(visit["shard"])
    assert busy == {turn: {0, 1} for turn in range(3)}
    assert {name: sorted(shards) for name, shards in seen.items()} == {name: [0, 1, 2] for name in models}
    job.train_in_workers()
    assert job.resumed["a"].epoch >= 1 and job.resumed["bad"].status == "diverged"
    alone = TrainingJob(tmp_path / "one", rows(), models, **settings).train_here()
    for name in "ac":
        assert_same_weights(job.weights(name), alone.weights(name), 1e-5)
        assert job.models()[name]["rows_per_epoch"] == [641] * 12


def test_a_frozen_worker_with_no_peer_to_miss_it_is_noticed_and_killed(tmp_path):
    job, frozen = TrainingJob(tmp_path, blobs(30), {"m": ("linear", {})}, frozen_seconds=5), []

    def freeze():
        if not frozen and (job.folder / "events/pulse-0.json").exists():
            frozen.extend(child for child in psutil.Process().children() if job.folder.uri in child.cmdline())
            frozen[0].suspend()

    with pytest.raises(WorkerDied, match="gave no sign of life for 5 s"):
        job.train_in_workers(freeze, as_forks=False)
    assert not frozen[0].is_running()


def test_a_hopping_model_resumes_although_one_worker_is_late(tmp_path):
    late = dense(f"import os, time; time.sleep(5 * (os.environ['{INDEX_VARIABLE}'] == '1'))")
    settings = {"strategy": "hop", "epochs": 1, "batch_size": 2, "checkpoint_seconds": 0.01}
    job = TrainingJob(tmp_path, blobs(2000), {"m": (late, {}), "other": ("mlp", {})}, shards=2, workers=2, **settings)
    job.train_in_workers()
    job.job = job.job.model_copy(update={"settings": job.job.settings.model_copy(update={"epochs": 2})})
    job.job.save(job.folder)
    assert job.train_in_workers().models()["m"]["rows_per_epoch"] == [2000, 2000]
    assert job.resumed["m"].epoch == 1
