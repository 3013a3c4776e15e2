from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from support.jobs import TrainingJob, assert_same_weights, blobs, dense
from trimtab import open_dataset
from trimtab.training.checkpoints.files import Checkpoint
from trimtab.training.strategies.hop import assign_visits, wave_size


def test_a_hopped_model_equals_sequential_training_over_the_same_shard_order(tmp_path):
    models = {"first": ("linear", {}), "second": (dense(), {"batch_size": 8})}
    job = TrainingJob(tmp_path, blobs(101), models, shards=3, strategy="hop", epochs=2, batch_size=16).train_here()
    visits = [(event["epoch"], event["shard"]) for event in job.events("visit") if event["model"] == "second"]
    assert visits == [(1, 1), (1, 2), (1, 0), (2, 1), (2, 2), (2, 0)]
    model, data = job.network(1).model, open_dataset(tmp_path / "data" / "train")
    for epoch, shard in visits:
        rows = next(data.batches(101, epoch=epoch - 1, shard=shard, num_shards=3))
        model.fit({"x": rows["x"]}, rows["y"], batch_size=8, shuffle=False, verbose=0)
    assert_same_weights(job.weights("second"), model.get_weights(), 1e-5)
    assert job.models()["second"]["rows_per_epoch"] == [101, 101]

    state = list(Checkpoint.at(job.folder, "second", 0, (2, 0, 0)).read("replica-0.npz").values())
    optimizer = [np.asarray(variable) for variable in model.optimizer.variables]
    assert optimizer[0] == 2 * 3 * 5
    assert_same_weights(state[-len(optimizer) :], optimizer, 1e-5)


@given(st.lists(st.integers(0, 11), max_size=20), st.integers(1, 6))
def test_no_worker_is_idle_while_another_has_two_models(shards, workers):
    loads = Counter(assign_visits(shards, workers))
    assert max(loads[w] for w in range(workers)) - min(loads[w] for w in range(workers)) <= 1
    assert loads.total() == len(shards)


def test_shards_stay_with_their_workers_where_models_are_spread_evenly():
    for models in (1, 4, 5, 11):
        for turn in range(8):
            shards = [(model + turn) % 8 for model in range(models)]
            assert assign_visits(shards, 4) == [shard % 4 for shard in shards]


@given(st.integers(1, 99), st.integers(1, 12), st.integers(1, 12))
def test_every_wave_has_a_model_for_each_worker(models, most, workers):
    sizes = []
    while sum(sizes) < models:
        sizes.append(wave_size(models - sum(sizes), most, workers))
    assert sum(sizes) == models and min(sizes) >= min(models, workers)
    assert max(sizes) <= max(most, 2 * workers - 1)
