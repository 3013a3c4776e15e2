import pytest
from hypothesis import given
from hypothesis import strategies as st

from in_process import run_step
from support.parity_runs import MODEL, prepared
from support.tabular_runs import edited
from trimtab.spec.training import Train
from trimtab.training.plan import Work, plan_for

PHOTO = 224 * 224 * 3


@pytest.mark.parametrize(
    ("train", "shards", "work", "expected"),
    [
        ({"workers": 2, "epochs": 6}, 32, Work(100_000, 68, 4, [64], False), ("average", 6, 2)),
        ({"workers": 8}, 8, Work(10**7, 68, 1, [64], False), ("average", 8, 8)),
        ({"workers": 4}, 64, Work(180_000, 68, 1, [64], False), ("average", 4, 4)),
        ({"workers": 8}, 8, Work(80_000, 68, 1, [64], False), ("average", 3, 3)),
        ({"workers": 8}, 8, Work(80_000, 68, 6, [64], False), ("hop", 6, 6)),
        ({"workers": 8}, 8, Work(80_000, 68, 2, [64, 1024], False), ("hop", 2, 2)),
        ({"workers": 8}, 8, Work(5000, 68, 1, [64], False), ("average", 1, 1)),
        ({"workers": 6}, 6, Work(5000, PHOTO, 1, [64], False), ("sync", 4, 4)),
        ({"workers": 8}, 8, Work(5000, 512, 1, [16], True), ("sync", 2, 2)),
        ({"workers": 2, "averaging": {"steps": 5}}, 8, Work(500, 68, 3, [64], False), ("average", 8, 2)),
    ],
)
def test_the_plan_follows_the_rows_the_models_and_the_workers(train, shards, work, expected):
    plan = plan_for(train := Train(**train), shards, work)
    assert (plan.strategy, plan.shards, plan.applied(train).workers) == expected


def test_replicas_with_few_steps_get_short_rounds():
    works = (Work(rows, 68, 1, [64], False) for rows in (100_000, 400_000, 10**7))
    assert [plan_for(Train(epochs=6), 4, work).round_steps for work in works] == [12, 46, None]


@given(*map(st.integers, [1] * 5, [64, 64, 10**8, 20, 512]), st.booleans())
def test_no_plan_gives_a_model_few_steps_or_another_batch(workers, shards, rows, models, batch_size, is_pretrained):
    train = Train(workers=workers)
    plan = plan_for(train, shards, Work(rows, 100, models, [batch_size], is_pretrained))
    used = plan.applied(train)
    assert 1 <= used.workers <= plan.shards <= shards
    if used.replicas(plan.shards) > 1:
        assert 5 * -(-rows // batch_size) >= max(2000 if plan.shards < 5 else 1500, 250 * plan.shards) * plan.shards
    if plan.strategy == "sync":
        assert used.shard_batch(batch_size, plan.shards) * plan.shards == batch_size


def test_a_run_says_its_plan_and_keeps_it_when_it_trains_further(tmp_path):
    settings = {"shards": 4, "models": [{**MODEL, "grid": {"batch_size": [1]}}]}
    run = prepared(tmp_path, 1000, train={"strategy": "auto", "epochs": 1}, **settings)
    first = run_step(run, "train").result
    assert first["plan"]["sentence"].startswith("The plan is plain training, on 1 worker: a model has 1,000 steps")
    second = run_step(edited(run, train={"strategy": "auto", "epochs": 4}, **settings), "train").result
    assert second["plan"] == first["plan"] and second["models"][0]["history"][0] == first["models"][0]["history"][0]


def test_a_plan_that_only_followed_train_averaging_goes_with_it(tmp_path):
    train = {"strategy": "auto", "epochs": 1}
    run = prepared(tmp_path, 200, shards=2, train={**train, "averaging": {"steps": 5}})
    assert run_step(run, "train").result["plan"]["shards"] == 2
    assert run_step(edited(run, shards=2, train=train, models=[MODEL]), "train").result["plan"]["shards"] == 1
