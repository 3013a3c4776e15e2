"""The chart's own services, and its sample alerts under the real Prometheus's tool."""

import subprocess
from datetime import UTC, datetime

import pytest
import requests
import yaml

from helm.node import Node
from remote.servers import listens, server
from support.projects import ROOT, project, trimtab

PROMTOOL = ROOT / "scripts/promtool.sh"
PATCH = {"metadata": {"labels": {"team": "ml"}}, "spec": {"priorityClassName": "services"}}
PATCH["container"] = {"resources": {"limits": {"memory": "2Gi"}}}
OWN_PODS = {"ml-mlflow", "ml-toolbox", "ml-sweeper", "ml-metrics", "ml-cleaning", "ml-test"}


@pytest.fixture(scope="module")
def release(render):
    cleaning = {"schedule": "@daily", "olderThan": "1h", "keep": 1}
    pipelines = {"churn": {"file": "name: churn", "schedule": "0 3 * * *"}}
    return render(metrics={"enabled": True}, cleaning=cleaning, podPatch=PATCH, pipelines=pipelines)


def failed_run(node, folder, run_id, *options):
    file = project(folder, source="absent.csv", name="churn")
    done = trimtab("step", "publish", file, "--store", node.folder / "store", "--run-id", run_id, *options)
    assert done.returncode == 1, done.stderr


def test_no_pod_gets_a_sidecar_and_those_that_are_no_runs_get_the_patch(release):
    pods = release.pods()
    assert {pod["metadata"]["labels"]["sidecar.istio.io/inject"] for pod in pods.values()} == {"false"}
    assert {name for name, pod in pods.items() if pod["spec"].get("priorityClassName")} == OWN_PODS
    for name in OWN_PODS:
        [container] = release.containers(name).values()
        assert container["resources"]["limits"] == {"memory": "2Gi"} and container["resources"]["requests"]
        assert pods[name]["metadata"]["labels"].items() >= {"team": "ml", "app.kubernetes.io/part-of": "ml"}.items()


def test_nothing_is_cleaned_or_served_unless_it_is_asked_for(render):
    assert render().pods().keys() == OWN_PODS - {"ml-metrics", "ml-cleaning"}


@pytest.mark.parametrize("uri", ["gs://ml/trimtab", "abfss://ml@team.dfs.core.windows.net/trimtab"])
def test_a_store_in_another_cloud_needs_no_volume(render, uri):
    release = render(store={"uri": uri})
    assert release.get("ConfigMap", "ml-env")["data"]["TRIMTAB_DATA"] == f"{uri}/data"
    assert release.names("PersistentVolumeClaim") == {"ml-mlflow"}


def test_the_last_run_is_served_as_prometheus_reads_it_and_only_old_runs_are_cleaned(release, tmp_path):
    node, [clean], [metrics] = (
        Node(tmp_path),
        *(release.containers(f"ml-{n}").values() for n in ("cleaning", "metrics")),
    )
    assert node.run(release, clean).returncode == 0
    [schedule] = [word for word in release.containers("ml-churn")["publish"]["args"] if "schedule" in word]
    for run_id in ("old", "older", 'the "last"'):
        failed_run(node, tmp_path / "project", run_id, schedule)

    process = node.process(release, metrics)
    command = [word.replace("9464", str(node.port)) for word in process.pop("args")]
    with server(command, tmp_path / "log", lambda: listens(node.port), **process):
        text = requests.get(f"{node.uri}/metrics", timeout=60).text
    checked = subprocess.run([PROMTOOL, "check", "metrics"], input=text, text=True)
    values = dict(line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#"))
    assert checked.returncode == 0 and r'trimtab_run_info{pipeline="churn",run_id="the \"last\""}' in values
    assert values['trimtab_run_status{pipeline="churn",status="failed"}'] == "1.0"
    due = datetime.fromtimestamp(float(values['trimtab_run_next_due_timestamp_seconds{pipeline="churn"}']), UTC)
    assert (due.hour, due.minute) == (3, 0) and abs(due - datetime.now(UTC)).days == 0

    runs = tmp_path / "store/runs/churn"
    subprocess.run(["find", runs / "older", "-exec", "touch", "-d", "2 hours ago", "{}", "+"], check=True)
    assert node.run(release, clean).returncode == 0
    assert sorted(path.name[:3] for path in runs.iterdir()) == ["old", "the"] and (runs / "old").exists()


def test_the_sample_alerts_fire_for_failed_rejected_and_missed_runs_alone(tmp_path):
    series = {
        f'trimtab_run_status{{pipeline="{name}",status="{name}"}}': 1 for name in ("passed", "failed", "rejected")
    }
    series |= {f'trimtab_run_status{{pipeline="passed",status="{name}"}}': 0 for name in ("failed", "rejected")}
    # Both were due at minute 10. The slow one's last run took an hour.
    series |= {f'trimtab_run_next_due_timestamp_seconds{{pipeline="{name}"}}': 600 for name in ("late", "slow")}
    series['trimtab_run_step_seconds{pipeline="slow",step="train"}'] = 3600

    def firing(minute, *alerts):
        samples = [{"labels": f'{{alertname="Trimtab{name}",pipeline="{of}"}}', "value": 1} for name, of in alerts]
        expression = 'sum by (alertname, pipeline) (ALERTS{alertstate="firing"})'
        return {"expr": expression, "eval_time": f"{minute}m", "exp_samples": samples}

    ended = ("RunFailed", "failed"), ("RunRejected", "rejected")
    late, slow = ("RunMissed", "late"), ("RunMissed", "slow")
    case = {
        "interval": "1m",
        "input_series": [{"series": name, "values": f"{value}+0x200"} for name, value in series.items()],
        "promql_expr_test": [firing(60, *ended), firing(80, *ended, late), firing(195, *ended, late, slow)],
    }
    document = {"rule_files": [str(ROOT / "helm/trimtab/files/alerts.yaml")], "tests": [case]}
    (tmp_path / "test.yaml").write_text(yaml.safe_dump(document))
    command = [PROMTOOL, "test", "rules", tmp_path / "test.yaml"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
