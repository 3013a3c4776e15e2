"""What publish leaves for a reviewer, in a real MLflow database. A slow test opens it in a browser."""

import json
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import mlflow
import numpy as np
import pytest
import yaml
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.protos.service_pb2 import LogBatch
from mlflow.utils.proto_json_utils import message_to_json

from support.projects import trimtab, write_files
from support.reviewed_runs import (
    HOSTILE,
    Page,
    assessed,
    drawn,
    edit,
    folder_of,
    guesses,
    hostile_run,
    judged,
    published,
    record,
    registered,
    summary_of,
)
from support.reviewed_runs import classes as class_encoding
from support.stored_run import FIRST_RELEASE, copied_run
from trimtab.cli.tables import show_summary
from trimtab.runs.summary import current_manifests
from trimtab.serving.encoder import Encoding
from trimtab.serving.kinds.column import column_of
from trimtab.spec.graph import step_named
from trimtab.spec.loading import load_pipeline
from trimtab.store.location import Location
from trimtab.tracking.lineage import dataset_digest, trace
from trimtab.tracking.recorder import Recorder
from trimtab.tracking.report import learning, page
from trimtab.tracking.report.plots import Axis
from trimtab.tracking.server import connect

REGISTERED = {"model_uri": "models:/stored/1", "registered_version": 1, "promoted": True}


@pytest.fixture(scope="module")
def uri(tmp_path_factory):
    connect(uri := f"sqlite:///{tmp_path_factory.mktemp('mlflow')}/mlflow.db")
    yield uri
    mlflow.set_tracking_uri(None)


@pytest.fixture
def settings(uri, request):
    return {"tracking.uri": uri, "tracking.experiment": request.node.name}


@pytest.fixture
def run(todays_run, tmp_path, settings):
    return copied_run(todays_run, tmp_path, settings)


def everything(result):
    """By run name: all that MLflow holds of it."""
    client, found = MlflowClient(result["tracking_uri"]), {}
    for one in client.search_runs([result["experiment_id"]]):
        assert one.info.run_name not in found
        history = {key: client.get_metric_history(one.info.run_id, key) for key in one.data.metrics}
        found[one.info.run_name] = {
            "metrics": {key: sorted((p.step, p.value) for p in points) for key, points in history.items()},
            "params": one.data.params,
            "tags": one.data.tags,
            "datasets": [entry.dataset.digest for entry in client.get_run(one.info.run_id).inputs.dataset_inputs],
            "status": one.info.status,
        }
    return found


def test_a_run_of_the_first_release_gets_a_verdict_a_report_and_its_lineage(tmp_path, settings):
    run = copied_run(FIRST_RELEASE, tmp_path, settings)
    record(run, "compare", {})
    result, report = published(run, lambda *_: REGISTERED)
    parent, shown = everything(result)["first"], Page(report)
    lines = parent["tags"]["mlflow.note.content"].splitlines()
    headline = "Promoted, but not checked against simpler models"
    assert lines[0].startswith(f"**{headline}.** Registered models:/stored/1 as champion. [Open the report](")
    assert len(lines) == 5 and "accuracy 0.8529" in lines[3] and "reaches 104.7%" in lines[4]
    assert {"leaderboard", "curve-log_loss", "label-mix", "step-times"} <= shown.ids
    assert "could not be drawn" not in report and "did not time the wait for input" in report
    assert "tensorflow==2.22.0" in parent["tags"]["trimtab.packages"].split()
    assert parent["datasets"] == [parent["tags"]["trimtab.digest.dataset"]]
    MlflowClient(result["tracking_uri"]).download_artifacts(result["run_id"], "", str(tmp_path))
    assert (tmp_path / "report.html").read_text() == report
    assert next(tmp_path.glob("code/*/models.py")).read_text() == (run.pipeline.folder / "models.py").read_text()
    assert yaml.safe_load((tmp_path / "pipeline.yaml").read_text())["label"] == "y"


def test_the_in_memory_fits_mean_is_logged_on_their_models_child_at_its_steps(run):
    fits = [[{"epoch": e, "loss": k * e, "validation": {"log_loss": k + e}} for e in range(1, 7)] for k in (1, 3)]
    fits[1][5]["loss"] = None
    curves = {"score": "log_loss", "model": "small-2", "constant": 0.7, "in_memory": fits}
    edit(run, "parity", lambda manifest: manifest["verdict"]["details"].update(curves=curves))
    published(run)
    runs = everything(published(run)[0])
    assert runs.keys() == {"first", "small-1", "small-2"}
    best, other = runs["small-2"], runs["small-1"]
    steps = [step for step, _ in best["metrics"]["loss"]]
    assert best["metrics"]["in_memory_validation_log_loss"] == [(e, 2 + e) for e in steps]
    assert best["metrics"]["in_memory_loss"] == [(e, 2 * e) for e in range(1, 6)]
    assert best["tags"]["trimtab.not_finite.in_memory_loss"] == "at step 6"
    assert not [key for key in other["metrics"] if key.startswith("in_memory")]
    assert {key for key, text in other["params"].items() if best["params"][key] != text} == {"units"}


def test_a_weighted_runs_curves_are_of_the_scores_that_the_fits_have_too(run):
    summary, scores = summary_of(run), {"weighted_log_loss": 0.5, "accuracy": 0.8}
    summary["metric"] = "weighted_log_loss"
    for entry in summary["models"][1]["history"]:
        entry["validation"] |= scores
    fit = [{"epoch": 1, "loss": 0.6, "validation": scores}]
    summary["checks"][2]["details"]["curves"] = {"in_memory": [fit]}
    plots = learning.curve_plots(summary, {"built_as": "small-2"}, {})[:2]
    assert [(plot.name, plot.marks[0].name) for plot in plots] == [(f"curve-{name}", "in memory") for name in scores]


def test_runs_on_the_same_bytes_share_a_digest_and_each_names_its_own_source_and_folder(todays_run, tmp_path, settings):
    # Another setting gives the copy a parent run of its own.
    runs = [copied_run(todays_run, tmp_path / alias, settings | {"promote.alias": alias}) for alias in ("one", "other")]
    digests = set()
    for run in [*runs, *runs]:
        result, _ = published(run)
        logged = MlflowClient(result["tracking_uri"]).get_run(result["run_id"])
        [entry] = logged.inputs.dataset_inputs
        assert json.loads(entry.dataset.source) == {"uri": str(run.pipeline.folder / "data.parquet")}
        assert logged.data.tags["trimtab.dataset"] == summary_of(run)["dataset"]["uri"]
        digests.add(entry.dataset.digest)
    assert len(digests) == 1


@pytest.mark.parametrize("call", ["log_batch", "create_run", "log_artifacts", "set_terminated"])
def test_a_retry_after_a_lost_answer_logs_nothing_twice(run, monkeypatch, call):
    real, calls = getattr(MlflowClient, call), []

    def lossy(*arguments, **options):
        answer = real(*arguments, **options)
        calls.append(call)
        if len(calls) == {"log_batch": 5, "log_artifacts": 1}.get(call, 2):
            raise MlflowException("the answer was lost")
        return answer

    monkeypatch.setattr(MlflowClient, call, lossy)
    with pytest.raises(MlflowException, match="was lost"):
        published(run)
    [report] = (run.location / "publish" / "0002-000000").files()
    said = Page((run.location / "publish" / "0002-000000" / report).read_bytes().decode()).text
    assert "Failed: nothing to ship" in said and "the answer was lost" in said
    runs = everything(published(run)[0])
    assert {name: one["status"] for name, one in runs.items()} == dict.fromkeys(
        ["first", "small-1", "small-2"], "FINISHED"
    )
    assert [step for step, _ in runs["small-1"]["metrics"]["validation_loss"]] == [1, 2, 3, 4, 5, 6, 7]
    assert everything(published(run)[0]) == runs and len(runs["first"]["datasets"]) == 1


def test_a_metric_that_is_not_finite_is_a_tag_and_never_a_metric(run):
    edit(run, "blend", lambda manifest: manifest["result"]["models"][1]["history"][2]["validation"].update(loss=None))
    edit(run, "blend", lambda manifest: manifest["result"]["models"][1]["test"].update(log_loss=None))
    result, report = published(run)
    recorder = Recorder(run, run.current("train").attempt)
    recorder.log_metrics(result["run_id"], {"a": float("nan"), "b": float("-inf"), "c": 1.0}, step=4)
    runs = everything(result)
    assert [step for step, _ in runs["small-2"]["metrics"]["validation_loss"]] == [1, 2, 4, 5, 6, 7]  # 7: as kept.
    assert runs["small-2"]["tags"]["trimtab.not_finite.validation_loss"] == "at step 3"
    for name in ("a", "b", "test_log_loss"):
        assert name not in runs["first"]["metrics"] and f"trimtab.not_finite.{name}" in runs["first"]["tags"]
    assert runs["first"]["metrics"]["c"] == [(4, 1)] and "could not be drawn" not in report


def test_keys_values_and_batches_stay_within_mlflows_limits(run, monkeypatch):
    recorder, real, sizes = Recorder(run, ""), MlflowClient.log_batch, []

    def measured(client, run_id, **entries):
        request = LogBatch(run_id=run_id, **{kind: [e.to_proto() for e in part] for kind, part in entries.items()})
        sizes.append(len(json.dumps(json.loads(message_to_json(request)))))
        real(client, run_id, **entries)

    monkeypatch.setattr(MlflowClient, "log_batch", measured)
    odd = ["a=b", "a[b", "a]b", "../a", "", "x" * 300 + "1", "x" * 300 + "2", *HOSTILE]
    params = dict.fromkeys([*odd, *(f"p{index}" for index in range(110))], "\0\ud800" + "é😀" * 4000)
    child = recorder.child("wide", "mlp", params)
    recorder.set_tags(child, params)
    recorder.log_points(child, [(name, 1.0, step) for name in odd for step in range(110)])
    data = recorder.client.get_run(child).data
    assert sum(sizes) > 10e6 and max(sizes) <= 1e6
    for entries in (data.params, data.tags):
        assert sum(text.startswith("\ufffd\ufffdé😀") for text in entries.values()) == len(params)
    assert [len(recorder.client.get_metric_history(child, key)) for key in data.metrics] == [110] * len(odd)
    assert data.params["learning_rate"] == "0.001"


def test_names_and_labels_stay_text_and_secrets_stay_out(todays_run, tmp_path, settings, monkeypatch):
    monkeypatch.setenv("WAREHOUSE_PASSWORD", "hunter2-hunter2")
    run = hostile_run(copied_run(todays_run, tmp_path, settings))
    edit(run, "parity", lambda manifest: manifest["verdict"].update(message="hunter2-hunter2 \u202e\x1b"))
    result, report = published(run)
    shown, note = Page(report), everything(result)["first"]["tags"]["mlflow.note.content"]
    assert all(text in shown.text for text in HOSTILE) and {"confusion", "roc", "pr", "calibration"} <= shown.ids
    assert not shown.tags & {"img", "script", "a", "link"}
    assert not [name for name, _ in shown.attributes if name.startswith("on") or name in ("src", "href")]
    assert "<" not in note and note.startswith("**Rejected: do not ship.**")
    assert all("hunter2" not in text and "u202e" in text and "\x1b" not in text for text in (report, note))


@pytest.mark.parametrize("broken", [(learning, "curve_plots"), (page, "render")])
def test_a_fault_in_drawing_keeps_the_model(run, monkeypatch, broken):
    monkeypatch.setattr(*broken, lambda *_: 1 / 0)
    result, report = published(run, lambda *_: REGISTERED)
    parent = everything(result)["first"]
    assert result["promoted"] and parent["status"] == "FINISHED"
    if broken[1] == "render":
        assert report is None and "Open the report" not in parent["tags"]["mlflow.note.content"]
    else:
        assert "could not be drawn: ZeroDivisionError" in report and "label-mix" in Page(report).ids


@pytest.mark.parametrize("step", ["materialize", "shard", "scan-data", "train", "blend", "parity"])
def test_a_run_that_failed_at_any_step_has_a_report(run, step):
    for later in list(current_manifests(run))[: list(current_manifests(run)).index(step) : -1]:
        shutil.rmtree((run.location / later).path)
    edit(run, step, lambda manifest: manifest.update(exit_status=1, message="it broke", result={}, verdict=None))
    shown = drawn(run)
    assert "Failed: nothing to ship" in shown.text and f"{step}: it broke" in shown.text
    assert ("leaderboard" in shown.ids) == (step in ("blend", "parity"))


def test_residuals_and_many_classes_are_drawn(run):
    file, labels = folder_of(run, "blend") / "assessment.json", np.random.default_rng(0).normal(size=(300, 5))
    file.write_json(assessed(Encoding([], column_of("y", "tensor", shape=[5])), labels / 2, y=labels))
    assert {"actual", "residuals", "residual-histogram", "error-by-place"} <= drawn(run).ids
    file.write_json(assessed(Encoding([], column_of("y", "number")), np.ones((1, 1)), y=np.ones(1)))
    assert "residual-histogram" in drawn(run).ids
    predicted, labels = guesses(300, 50)
    file.write_json(assessed(class_encoding(map(str, range(50))), predicted, y=labels))
    assert "40 others" in drawn(run).text


def test_the_comparison_and_its_warnings_are_in_the_report_and_the_terminal(run, capsys):
    scores = {"new": 0.5, "champion": 0.4, "gain": -0.1, "interval": [-0.15, -0.05]}
    comparison = {
        **{"outcome": "not_better", "message": "No better.", "alias": "champion", "split": "test", "rows": 34},
        **{"metric": "log_loss", "confidence": 0.95, "metrics": {"log_loss": scores}, "notes": ["Few rows."]},
        "slices": [{"column": "c", "value": HOSTILE[2], "rows": 9, "metric": "log_loss", **scores, "worse": True}],
        "drift": [{"column": HOSTILE[0], "measure": "psi", "value": 0.4, "drifted": True}],
        "warnings": ["Column '\x1b[2J' drifted."],
    }
    kept = {**REGISTERED, "promoted": False, "promotion": {"outcome": "not_better", "reason": "It lost."}}
    changes = {"comparison": comparison, "mlflow": summary_of(run)["mlflow"] | kept}
    shown = drawn(run, **changes)
    assert {"gains", "slices", "drift"} <= shown.ids and not shown.tags & {"img", "script"}
    assert "-0.1500 to -0.05000" in shown.text and HOSTILE[2] in shown.text
    show_summary(summary_of(run) | changes)
    for text in (shown.text, capsys.readouterr().out):
        assert "keep the current model" in text and "It lost." in text and r"'\x1b[2J' drifted" in text


def test_the_datasets_digest_follows_its_content_and_not_its_place(tmp_path):
    for place, last in (("a", 1.0), ("b", 1.0), ("c", 2.0)):
        for split in ("train", "validation", "test"):
            values = np.r_[np.ones(99), last if split == "test" else 1]
            write_files(tmp_path / place / split, {"_row_id": np.arange(100), "x": values}, [100], 30)
    a, b, c, absent = (dataset_digest(Location.of(tmp_path / place)) for place in "abcd")
    assert a == b != c and c and absent is None


def test_the_commit_is_named_and_code_that_is_not_in_it_is_told(run):
    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=run.pipeline.folder, text=True).strip()

    def found():
        lineage = trace(run, current_manifests(run))
        return lineage.commit, lineage.has_changes

    assert found() == (None, False)
    git("init", "-q"), git("add", "."), git("commit", "-qm", "first")
    assert found() == (git("rev-parse", "HEAD"), False)
    (run.pipeline.folder / "models.py").write_text("# Not what was trained.")
    git("commit", "-qam", "second")
    assert found() == (git("rev-parse", "HEAD"), True)


@pytest.mark.parametrize("values", [[0], [3, 3], [0.35, 0.351], [-4e12, 1e9], [1e-9, 3e-9], [1e7, 1e7 + 30], [0, 1]])
def test_an_axis_holds_its_values_and_its_ticks_differ(values):
    axis = Axis.around("", values)
    assert all(-1e-6 <= axis.share(value) <= 1 + 1e-6 for value in values)
    assert 2 <= len(set(map(axis.text, axis.ticks))) == len(axis.ticks) <= 9


def test_the_report_command_reports_on_a_stored_run_and_leaves_the_store_alone(tmp_path):
    run = copied_run(FIRST_RELEASE, tmp_path)
    file = run.pipeline.folder / "pipeline.yaml"
    file.write_text(file.read_text().replace("epochs: 6", "epochs: 9"))
    before, command = list(run.store.files()), ["report", file, "--store", run.store]
    done = trimtab(*command, "--run-id", "first", cwd=tmp_path)
    assert (done.returncode, done.stdout.strip()) == (0, str(tmp_path / "report.html")), done.stderr
    shown = Page((tmp_path / "report.html").read_text())
    assert "Registered models:/stored/1 as champion." in shown.text and {"leaderboard", "curves"} <= shown.ids
    assert "has been edited since this run" in shown.text and "epochs: 9" not in shown.text
    done = trimtab(*command, "--run-id", "frist", cwd=tmp_path)
    assert done.returncode == 2 and "Did you mean 'first'?" in done.stderr
    assert list(run.store.files()) == before


@pytest.mark.parametrize("edited", [{"train.epochs": 9}, {"label": "other"}, {"parity.enabled": False}])
def test_a_published_run_keeps_its_own_report_until_a_step_runs_again(run, tmp_path, settings, edited):
    own = Path(registered(judged(run))["report"]).read_bytes()
    later = replace(run, pipeline=load_pipeline(run.pipeline.folder / "pipeline.yaml", settings | edited))
    assert "publish" not in current_manifests(later) and page.stored_report(later) == own
    later.new_attempt(step_named("train"))
    assert "train: the step has not run, was stopped" in Page(page.stored_report(later).decode()).text
