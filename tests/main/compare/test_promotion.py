"""compare and publish on a real registry, with models whose scores are known."""

import os
import select
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest.mock import Mock

import mlflow
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from support.made_runs import TRUE_SLOPE, attempt, compared, finished, log_losses, made_run, published, rows, splits_of
from support.projects import AS_OF, project
from support.stored_run import FIRST_RELEASE
from trimtab import InputError
from trimtab.compare import champion_inputs
from trimtab.compare.champion_inputs import columns_to_keep
from trimtab.dataset.reader import Dataset
from trimtab.errors import StepFailed
from trimtab.models.locating import model_folder
from trimtab.models.saved_model import SavedModel
from trimtab.runs.context import StepContext
from trimtab.runs.run_folder import RunFolder
from trimtab.runs.summary import outdated_comparisons
from trimtab.spec.judging import Promote
from trimtab.spec.loading import load_pipeline
from trimtab.steps import compare
from trimtab.store.location import Location
from trimtab.store.query import Kept
from trimtab.tracking import alias_turn, registry
from trimtab.tracking.server import connect

WEAK, TEST = 0.3, splits_of(rows())["test"]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    yield tmp_path_factory.mktemp("store")
    mlflow.set_tracking_uri(None)


@pytest.fixture(scope="module")
def client(store):
    return connect(f"sqlite:///{store}/mlflow.db")


@pytest.fixture(scope="module")
def weak(store):
    return finished(store, "weak", "first", WEAK)


def at_alias(client, name, alias="champion"):
    return int(client.get_model_version_by_alias(name, alias).version)


def install(client, name, source, **version):
    client.create_registered_model(name)
    client.set_registered_model_alias(
        name, "champion", client.create_model_version(name, str(source), **version).version
    )


def install_weak(client, weak, name):
    version = client.get_model_version("weak", "1")
    install(
        client,
        name,
        version.source,
        run_id=version.run_id,
        tags={"trimtab.run_id": "first", "trimtab.as_of": weak["as_of"]},
    )


def decision(summary):
    assert (summary["status"], summary["exit_status"]) == ("passed", 0) and summary["mlflow"]["registered_version"]
    return summary["mlflow"]["promoted"], summary["mlflow"]["promotion"]["outcome"]


def test_a_first_model_is_promoted_and_has_its_slices(weak, client):
    assert decision(weak) == (True, "first") and at_alias(client, "weak") == 1
    red = next(part for part in weak["comparison"]["slices"] if part["value"] == "red")
    assert red["new"] == pytest.approx(log_losses(TEST[TEST["colour"] == "red"], WEAK).mean())
    assert [part["rows"] for part in weak["comparison"]["slices"] if part["column"] == "x"] == [126, 125, 125, 124]
    assert [check["name"] for check in weak["checks"]] == ["parity"] and not weak["comparison"]["warnings"]


def test_a_better_model_takes_the_alias_once_and_an_equal_one_does_not(store, client, weak):
    install_weak(client, weak, "better")
    run = made_run(store, "better", "second", TRUE_SLOPE, day=1)
    found, summary = compared(run)["metrics"], published(run)
    oracle = stats.ttest_rel(log_losses(TEST, WEAK), log_losses(TEST, TRUE_SLOPE)).confidence_interval()
    assert found["log_loss"]["interval"] == pytest.approx(list(oracle), rel=1e-5)
    assert found["auc"]["new"] == pytest.approx(roc_auc_score(TEST["y"], TEST["x"]))
    assert decision(summary) == (True, "better") and at_alias(client, "better") == 2
    assert summary["comparison"]["seen_rows"] == 0 and not summary["comparison"]["warnings"]

    same = finished(store, "better", "third", TRUE_SLOPE, day=2)
    assert decision(same) == (False, "not_better") and same["comparison"]["metrics"]["log_loss"]["interval"] == [0, 0]

    client.set_registered_model_alias("better", "champion", "1")  # A rollback, which a retry must leave alone.
    assert published(run)["mlflow"] == summary["mlflow"] and at_alias(client, "better") == 1
    assert len(client.search_model_versions("name = 'better'")) == 3


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"promote": {"min_gain": 0.5}}, (False, "not_better")),
        ({"promote": {"metric": "accuracy"}}, (False, "not_better")),  # Any positive slope gives the same classes.
        ({"promote": {"metric": "accuracy", "min_gain": -0.01}}, (True, "better")),
        ({"promote": {"alias": "staging"}}, (True, "first")),
        ({"day": -1}, (False, "older")),
        ({"parity": None}, (False, "inconclusive")),
    ],
)
def test_what_decides_beside_the_loss(store, client, weak, settings, expected, tmp_path):
    install_weak(client, weak, name := tmp_path.name)
    assert decision(finished(store, name, "second", TRUE_SLOPE, **settings)) == expected
    assert at_alias(client, name) == (2 if expected[1] == "better" else 1)


def test_an_alias_that_moved_since_the_comparison_stays_until_the_run_compares_again(store, client, weak):
    install_weak(client, weak, "moved")
    slow = made_run(store, "moved", "slow", TRUE_SLOPE, day=2)
    early = published(slow)
    assert early["message"].startswith("compare: the step has not run") and not early["mlflow"]["registered_version"]
    assert compared(slow)["outcome"] == "better"
    assert decision(finished(store, "moved", "quick", 0.6, day=1)) == (True, "better")
    assert decision(published(slow)) == (False, "alias_moved") and at_alias(client, "moved") == 2
    assert outdated_comparisons(slow) == 1 and compared(slow)["champion_version"] == 2
    assert decision(published(slow)) == (True, "better") and at_alias(client, "moved") == 3


BETTER = {"checks": [], "comparison": {"champion_version": 1, "outcome": "better", "message": ""}}


@pytest.mark.parametrize("first", [0, 1])
def test_of_two_runs_that_publish_at_once_only_one_replaces_the_model_that_both_beat(client, first, monkeypatch):
    install(client, name := f"at-once-{first}", "/none")
    times = [{"trimtab.as_of": (AS_OF + timedelta(day)).isoformat()} for day in (1, 2)]
    versions = [client.create_model_version(name, "/none", tags=tags) for tags in times]
    set_alias, is_waiting, rival = client.set_registered_model_alias, threading.Event(), []
    monkeypatch.setattr(alias_turn, "time", Mock(monotonic=lambda: 0, sleep=lambda _: is_waiting.set()))

    def overtaken(*arguments):
        if not rival:
            rival.append(pool.submit(registry.promote, client, versions[1 - first], BETTER, Promote()))
            assert is_waiting.wait(60)
        set_alias(*arguments)

    monkeypatch.setattr(client, "set_registered_model_alias", overtaken)
    with ThreadPoolExecutor(1) as pool:
        assert registry.promote(client, versions[first], BETTER, Promote())[0]
    promoted, why = rival[0].result()
    assert (promoted, why["outcome"], at_alias(client, name)) == (False, ["alias_moved", "older"][first], 2 + first)


def test_the_claim_of_a_killed_run_is_waited_out_once(client, monkeypatch):
    install(client, "killed", "/none")
    client.create_model_version("killed", "/none", tags={"trimtab.claims": "champion 1f"})
    clock = Mock(monotonic=lambda: 50 * clock.sleep.call_count)
    monkeypatch.setattr(alias_turn, "time", clock)
    assert registry.promote(client, client.create_model_version("killed", "/none"), BETTER, Promote())[0]
    assert clock.sleep.call_count == 3
    assert not any("trimtab.claims" in one.tags for one in client.search_model_versions("name = 'killed'"))


def test_of_two_runs_with_one_as_of_the_one_that_started_first_is_older(client):
    times = [{"trimtab.as_of": AS_OF.isoformat(), "trimtab.started": f"2026-03-01T0{n}:00Z"} for n in (2, 1)]
    install(client, "overlap", "/none", tags=times[0])
    version = client.create_model_version("overlap", "/none", tags=times[1])
    assert registry.promote(client, version, BETTER, Promote())[1]["outcome"] == "older"


@pytest.mark.parametrize("new_ids", [False, True])
def test_rows_that_the_champion_trained_on_are_left_out(store, client, weak, new_ids):
    install_weak(client, weak, name := f"seen-{new_ids}")
    frame = rows().sample(frac=1, random_state=1)
    unseen = splits_of(frame)["test"].query("index >= 1000")
    found = compared(made_run(store, name, "second", TRUE_SLOPE, frame.assign(_row_id=frame["_row_id"] ^ new_ids)))
    assert (found["rows"], found["seen_rows"]) == (len(unseen), 500 - len(unseen)) and 200 < len(unseen) < 300
    assert found["metrics"]["log_loss"]["champion"] == pytest.approx(log_losses(unseen, WEAK).mean())


def test_a_champion_gets_its_own_features_and_without_them_it_stays(store, client, weak, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    install_weak(client, weak, "features")
    run = made_run(
        store, "features", "kept", 1.0, features=["noise"], exclude=["x"], compare={"slices": ["Colour", "z"]}
    )
    kept, was_away = columns_to_keep(StepContext(run, None, {}, print, print))
    assert (kept.names, was_away) == (["Colour", "z", "x", "colour"], False)
    found = compared(run)
    assert found["metrics"]["log_loss"]["champion"] == pytest.approx(log_losses(TEST, WEAK).mean())
    assert found["message"].startswith("Worse than version 1") and "no column 'z'" in found["notes"][-1]
    assert "worse than version 1's where 'colour' is" in found["warnings"][0]

    lacking = finished(store, "features", "lacking", TRUE_SLOPE, rows().drop(columns="colour"), ["x"])
    assert decision(lacking) == (False, "incomparable") and "'colour'" in lacking["mlflow"]["promotion"]["reason"]


def test_materialize_does_not_wait_for_a_silent_registry(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(champion_inputs, "_MOST_SECONDS", 0)
    monkeypatch.setattr(mlflow, "set_tracking_uri", Mock())  # The other tests keep their registry.
    with socket.create_server(("127.0.0.1", 0)) as silent:
        uri, said = f"http://127.0.0.1:{silent.getsockname()[1]}", []
        pipeline = load_pipeline(project(tmp_path, exclude=["x"], tracking={"uri": uri}))
        run = RunFolder.open(pipeline, Location.of(tmp_path), "one")
        before = set(threading.enumerate())
        assert columns_to_keep(StepContext(run, None, {}, said.append, print)) == (Kept(), True)
        [asking] = set(threading.enumerate()) - before
        silent.settimeout(120)
        silent.accept()[0].close()
        asking.join()
        assert not select.select([silent], [], [], 0)[0], "It asked again."
    assert "MLflow did not name" in said[0]


def test_a_column_that_an_outage_lost_promotes_nothing(store, client, weak):
    install_weak(client, weak, "lost")
    frame = rows().drop(columns="colour")
    run = made_run(store, "lost", "second", TRUE_SLOPE, frame, ["x"], promote={"if_incomparable": "promote"})

    def after_an_outage(context):
        context.before["materialize"].result["registry_was_away"] = True
        return compare.run(context)

    assert "Start a new run: the rows lack the column 'colour'" in attempt(run, "compare", after_an_outage)["message"]
    assert decision(published(run)) == (False, "not_compared") and at_alias(client, "lost") == 1


@pytest.mark.parametrize("away", ["files", "run summary", "held-out rows"])
def test_an_outage_fails_the_step_and_is_no_verdict_on_the_champion(store, client, weak, monkeypatch, away):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    name, sound = away.replace(" ", "-"), client.get_model_version("weak", "1")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nowhere = f"http://127.0.0.1:{closed.getsockname()[1]}/api/2.0/mlflow-artifacts/artifacts/model"
        run_id = client.create_run(client.create_experiment(f"{name}-away", nowhere)).info.run_id
        origin = {"run_id": run_id, "tags": {"trimtab.run_id": "first"}} if away == "run summary" else {}
        install(client, name, nowhere if away == "files" else sound.source, **origin)
        run, load = made_run(store, name, "second", TRUE_SLOPE), SavedModel.load

        def load_as_the_store_goes(*arguments):
            monkeypatch.setattr(Dataset, "batches", Mock(side_effect=OSError("Couldn't connect to server")))
            return load(*arguments)

        monkeypatch.setattr(SavedModel, "load", load_as_the_store_goes)
        with pytest.raises(StepFailed, match=f"did not give the {away}"):
            compared(run)


class CutOff(BaseHTTPRequestHandler):
    """An artifact server that lists a file, and goes away in the middle of it."""

    def do_GET(self):
        listing = b'{"files": [{"path": "MLmodel", "is_dir": false}]}'
        self.send_response(200)
        self.send_header("Content-Length", str(len(listing) + ("MLmodel" in self.path)))
        self.end_headers()
        self.wfile.write(listing)


def test_a_download_that_breaks_off_is_worth_a_retry(store, client):
    with HTTPServer(("127.0.0.1", 0), CutOff) as server, ExitStack() as stack:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        stack.callback(server.shutdown)
        install(client, "cut", f"http://127.0.0.1:{server.server_port}/api/2.0/mlflow-artifacts/artifacts/model")
        run = made_run(store, "cut", "second", TRUE_SLOPE)
        with pytest.raises(StepFailed, match=r"(?s)did not give the files.*IncompleteRead"):
            compared(run)
        with pytest.raises(StepFailed, match="IncompleteRead"):
            stack.enter_context(model_folder("models:/cut/1", run.pipeline, run.store))


def test_drift_and_a_leak_are_warned_of(store, client, weak):
    install_weak(client, weak, "drift")
    frame = rows(seed=1, shift=1.0)
    frame["refund"] = np.where(frame["y"] == "yes", frame["noise"], np.nan)
    found = compared(made_run(store, "drift", "second", TRUE_SLOPE, frame, ["x", "colour", "noise", "refund"]))
    assert {entry["column"]: entry["drifted"] for entry in found["drift"]} == {
        "x": True,
        "y": True,
        "colour": False,
        "noise": False,
    }
    assert [leak["column"] for leak in found["leaks"]] == ["refund"]
    assert "'refund'" in found["warnings"][0] and "drifted" in found["warnings"][1]


def test_a_regression_is_compared_in_the_labels_units_and_not_with_a_classifier(store, client, weak):
    frame = rows().assign(y=lambda rows: 3 * rows["x"] + 2 * rows["noise"])
    install_weak(client, weak, "regression")
    first = finished(store, "regression", "first", 1.0, frame, promote={"if_incomparable": "promote"})
    assert decision(first) == (True, "incomparable") and "it is a classifier" in first["comparison"]["message"]
    found, test = compared(made_run(store, "regression", "second", 3.0, frame)), splits_of(frame)["test"]
    expected = [np.sqrt(np.mean(np.square(test["y"] - slope * test["x"]))) for slope in (3, 1)]
    assert [found["metrics"]["rmse"][side] for side in ("new", "champion")] == pytest.approx(expected)
    assert (found["metric"], found["outcome"]) == ("rmse", "better")


def test_a_new_model_that_fails_on_the_rows_never_replaces_one_that_works(store, client, weak):
    install_weak(client, weak, "failing")
    summary = finished(store, "failing", "second", "float('nan')", promote={"if_incomparable": "promote"})
    assert decision(summary) == (False, "not_better") and at_alias(client, "failing") == 1
    assert "the new model cannot be scored" in summary["mlflow"]["promotion"]["reason"]


def test_a_model_of_the_first_release_is_scored_by_its_own_code(store, client, tmp_path):
    folder = shutil.copytree(next(FIRST_RELEASE.glob("store/runs/*/*/blend/*/model")), tmp_path / "model")
    install(client, "stored", folder)
    frame = pd.read_parquet(FIRST_RELEASE / "project" / "data.parquet").dropna()
    frame = frame.assign(_row_id=range(len(frame)), y=frame["y"].astype(str))
    found, test = compared(made_run(store, "stored", "second", 0.0, frame, ["x"])), splits_of(frame)["test"]
    theirs = mlflow.pyfunc.load_model(str(folder)).predict(test)
    assert found["metrics"]["accuracy"]["champion"] == np.mean(theirs["prediction"].astype(str) == test["y"])
    assert (
        found["seen_rows"] is None
        and {entry["column"]: entry["measure"] for entry in found["drift"]}["x"] == "mean_shift"
    )


def test_a_model_from_elsewhere_is_compared_and_a_broken_one_stays(store, client, tmp_path):
    inputs = rows()[["x"]].astype("float32")
    model = LogisticRegression().fit(inputs, rows()["y"])
    signature = mlflow.models.infer_signature(inputs)
    mlflow.sklearn.save_model(
        model, tmp_path / "m", signature=signature, pip_requirements=[], serialization_format="pickle"
    )
    install(client, "foreign", tmp_path / "m")
    run = made_run(store, "foreign", "second", WEAK)
    expected = -np.log(model.predict_proba(TEST[["x"]])[np.arange(500), (TEST["y"] == "yes").astype(int)]).mean()
    assert compared(run)["metrics"]["log_loss"]["champion"] == pytest.approx(expected, rel=1e-5)

    (tmp_path / "m" / "model.pkl").write_bytes(b"cut short")
    assert "it fails on this run's rows" in compared(run)["message"]
    (tmp_path / "m" / "MLmodel").unlink()
    assert "its files cannot be read" in compared(run)["message"]
    shutil.rmtree(tmp_path / "m")
    assert "its files are gone" in compared(run)["message"]
    assert decision(published(run)) == (False, "incomparable") and at_alias(client, "foreign") == 1


@pytest.mark.parametrize(
    ("promote", "said"),
    [
        ({"alias": "Latest"}, "reserves"),
        ({"alias": "v12"}, "reserves"),
        ({"alias": "a b"}, "cannot be an alias"),
        ({"metric": "rmse"}, "Use one of: log_loss"),
    ],
)
def test_what_mlflow_or_the_task_rules_out_is_refused_at_loading(tmp_path, promote, said):
    with pytest.raises(InputError, match=said):
        load_pipeline(project(tmp_path, promote=promote))
