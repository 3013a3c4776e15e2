"""What MLflow's run list, logged models, versions and datasets hold. A slow test opens their pages in a browser."""

import json
from dataclasses import replace

import pytest
from mlflow import MlflowClient
from mlflow.types import Schema

from support.reviewed_runs import edit, judged, registered, summary_of, week_of_runs
from support.stored_run import copied_run
from trimtab.runs.summary import current_manifests
from trimtab.spec.source import Source
from trimtab.tracking.lineage import trace
from trimtab.tracking.publishing import log_dataset
from trimtab.tracking.recorder import Recorder


@pytest.fixture(scope="module")
def week(todays_run, tmp_path_factory):
    return week_of_runs(copied_run(todays_run, tmp_path_factory.mktemp("week")))


@pytest.fixture(scope="module")
def client(week):
    return MlflowClient(week["monday"]["mlflow"]["tracking_uri"])


@pytest.fixture
def run(todays_run, client, tmp_path):
    names = dict.fromkeys(["tracking.experiment", "tracking.register_as"], tmp_path.name)
    return judged(copied_run(todays_run, tmp_path, {"tracking.uri": client.tracking_uri, **names}))


def logged_model(client, summary):
    [output] = client.get_run(summary["mlflow"]["run_id"]).outputs.model_outputs
    return client.get_logged_model(output.model_id)


def test_runs_keep_their_names_and_their_outcomes_after_the_alias_has_moved_on(week, client):
    runs = [client.get_run(summary["mlflow"]["run_id"]) for summary in week.values()]
    outcomes = ["promoted", "held back", "rejected", "crashed", "promoted"]
    assert int(client.get_model_version_by_alias("stored", "champion").version) == 3
    assert [one.info.run_name for one in runs] == list(week)
    assert [one.data.tags["trimtab.outcome"] for one in runs] == outcomes
    assert [one.data.tags["mlflow.source.name"] for one in runs] == [f"{outcome} · stored" for outcome in outcomes]
    assert [one.data.tags.get("trimtab.cause") for one in runs] == [None, None, "row_order", None, None]
    metrics = runs[0].data.metrics
    assert (metrics["yardstick_trees_validation_pr_auc"], metrics["threshold"]) == (0.88, 0.62)
    assert runs[0].data.tags["trimtab.metric"] == "pr_auc"


def test_a_run_that_was_stopped_in_training_says_so(run, client):
    earlier = Recorder(run, "an earlier attempt")
    child = earlier.child("small-1", "mlp", {})
    registered(run)
    parent = client.get_run(earlier.run_id)
    assert (parent.info.status, parent.data.tags["mlflow.source.name"]) == ("KILLED", "stopped · stored")
    assert "trimtab.outcome" not in client.get_run(child).data.tags


def test_a_version_that_was_held_back_has_its_verdict_its_score_and_its_inputs(week, client):
    version = client.get_model_version("stored", "2")
    assert version.description.startswith("Held back by run tuesday.\n**Passed, but not promoted: keep the current")
    assert "test PR-AUC 0.9100" in version.description and "count (number, integer)" in version.description
    assert (
        version.tags["trimtab.outcome"] == logged_model(client, week["tuesday"]).tags["trimtab.outcome"] == "held back"
    )


def test_the_logged_model_gets_its_version_scores_and_dataset_once_even_after_a_crash(run, client):
    edit(run, "scan-model", lambda manifest: manifest.update(exit_status=1))
    crashed = registered(run)
    edit(run, "scan-model", lambda manifest: manifest.update(exit_status=0))
    registered(run)
    summary = registered(run)
    model, parent = logged_model(client, summary), client.get_run(crashed["mlflow"]["run_id"])
    assert json.loads(model.tags["mlflow.modelVersions"]) == [
        {"name": run.pipeline.tracking.register_as, "version": "1"}
    ]
    best = summary["models"][1]
    scores = [(f"{split}_{name}", value) for split in ("test", "validation") for name, value in best[split].items()]
    assert sorted((metric.key, metric.value) for metric in model.metrics) == sorted(scores)
    assert {metric.dataset_digest for metric in model.metrics} == {parent.data.tags["trimtab.digest.dataset"]}
    assert len(client.get_metric_history(parent.info.run_id, "test_pr_auc")) == 1
    assert parent.data.tags["trimtab.outcome"] == "promoted"


@pytest.mark.parametrize(
    ("source", "kind", "place"),
    [
        ({"path": "s3://shop/orders/*.csv"}, "s3", {"uri": "s3://shop/orders/*.csv"}),
        ({"table": "shop.orders"}, "table", {"table": "shop.orders"}),
        (
            {"table": "orders", "format": "jdbc", "options": {"url": "jdbc:postgresql://db/shop?password=hunter22"}},
            "jdbc",
            {"uri": "jdbc:postgresql://db/shop?password=***", "table": "orders"},
        ),
    ],
)
def test_the_dataset_names_its_source_and_its_columns(run, source, kind, place):
    summary, encoding = summary_of(run), trace(run, current_manifests(run)).encoding
    run = replace(run, pipeline=run.pipeline.model_copy(update={"source": Source(**source)}))
    recorder = Recorder(run, "")
    summary["dataset"]["table_versions"] = {"source": {"format": "delta", "version": "3"}}
    log_dataset(recorder, run.pipeline, summary, "0123", encoding)
    [entry] = recorder.client.get_run(recorder.run_id).inputs.dataset_inputs
    assert (entry.dataset.source_type, json.loads(entry.dataset.source)) == (kind, place)
    assert "hunter22" not in entry.dataset.profile and json.loads(entry.dataset.profile)["train rows"] == 242
    assert json.loads(entry.dataset.profile)["source delta version"] == "3"
    schema = Schema.from_json(json.dumps(json.loads(entry.dataset.schema)["mlflow_colspec"]))
    assert schema.input_names() == ["y", "x", "count", "colour", "patch"]
