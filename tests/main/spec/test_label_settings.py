"""`labels` in the pipeline file."""

import pytest

from trimtab import InputError
from trimtab.spec.loading import load_pipeline
from trimtab.spec.pipeline import Pipeline

TWO = {"click": "classification", "spend": "regression"}


def load(**settings):
    return load_pipeline({"name": "a", "source": "d.csv", **settings})


def test_each_label_is_a_pipeline_of_its_own_and_the_whole_survives_a_dump():
    click = {"task": "classification", "weight": 3, "threshold": "f1", "metric": "auc", "class_weight": {True: 2}}
    pipeline = load(labels=TWO | {"click": click}, seed=4)
    own = {key: value for key, value in click.items() if key != "weight"}
    alone = [load(label="click", **own, seed=4), load(label="spend", task="regression", seed=4)]
    assert [one.model_dump() for one in pipeline.by_label] == [one.model_dump() for one in alone]
    assert Pipeline.model_validate(pipeline.model_dump(mode="json")).labels == pipeline.labels


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({}, "'label' is required. Add it, or give several in labels"),
        ({"label": "y"}, "'task' is required"),
        ({"labels": TWO, "task": "regression"}, "labels stands in place of label and task"),
        ({"labels": list(TWO)}, "write a task for each label"),
        ({"labels": {"click": None}}, "labels.click: give its task"),
        ({"labels": {"click": "binary"}}, "'classification', 'regression' or 'multilabel'"),
        ({"labels": {"click": {"task": "regression", "wieght": 2}}}, "Did you mean 'weight'"),
        ({"labels": {"click": {"task": "regression", "weight": 0}}}, "greater than 0"),
        ({"labels": TWO, "metric": "auc"}, "each has its own metric. Move it"),
        ({"labels": TWO, "threshold": "f1"}, "each has its own threshold. Move it"),
        ({"labels": TWO, "promote": {"metric": "auc"}}, "Remove promote.metric"),
        ({"labels": TWO, "ranking": "user"}, "ranking is for a pipeline with one label"),
        ({"labels": TWO, "features": ["spend"]}, "labels.spend: 'spend' is both the label and a feature"),
        ({"labels": {"spend": {"task": "regression", "metric": "auc"}}}, "labels.spend: metric is auc, which a regr"),
        ({"labels": TWO | {"click_pr": "classification"}}, "'click_pr' would pass for others"),
        ({"label": "y", "task": "multilabel", "class_weight": "balanced"}, "class_weight is for task: classification"),
    ],
)
def test_a_mistake_says_what_to_write(settings, said):
    with pytest.raises(InputError, match=said):
        load(**settings)
