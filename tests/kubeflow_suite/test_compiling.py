import random
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from kubeflow_suite.backend import IMAGE_BIN, ROOT
from kubeflow_suite.projects import REGISTRY, compiled, project, trimtab
from support.manual import python_of
from support.pod_settings import SETTINGS
from trimtab.errors import InputError
from trimtab.runners.deployment import Deployment
from trimtab.runners.kubeflow.components import Steps, component_yamls, pipeline_yaml
from trimtab.spec.graph import STEPS
from trimtab.store.packing import unpack_project

EXAMPLE = ROOT / "components/trimtab/examples/table/pipeline.yaml"
WATCHED = """
import sys

class Watcher:
    def find_spec(self, name, path=None, target=None):
        if name.partition(".")[0] in sys.argv[1].split(","):
            raise SystemExit(f"{name} was imported")

sys.meta_path.insert(0, Watcher())
exec(sys.argv[2])
"""


def compile_project(folder, deployment=None, assignments=(), **settings):
    steps = Steps(project(folder, **settings), deployment or Deployment(REGISTRY), assignments)
    spec, platform = yaml.safe_load_all(pipeline_yaml(steps))
    return spec, platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"]


def container(spec, step):
    return spec["deploymentSpec"]["executors"][f"exec-trimtab-{step}"]["container"]


def test_the_checked_in_yaml_is_current():
    deployment = Deployment("localhost")
    fresh = {**component_yamls(deployment), "pipeline.yaml": pipeline_yaml(Steps(EXAMPLE, deployment))}
    stored = {file.name: file.read_text() for file in (ROOT / "components/kubeflow").glob("*.yaml")}
    stale = sorted(name for name in fresh.keys() | stored.keys() if fresh.get(name) != stored.get(name))
    assert not stale, "Run `make kubeflow`."


def test_the_manuals_pipeline_compiles(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    project(tmp_path / "churn", name="churn")
    Path("page.py").write_text(python_of("kubeflow.md"))
    assert "exec-trimtab-materialize" in compiled(runpy.run_path("page.py")["mine"])


def test_the_tasks_follow_the_step_graph_with_caching_off(tmp_path):
    spec, _ = compile_project(tmp_path, name="My_model.v2")
    publish = spec["root"]["dag"]["tasks"]["trimtab-publish"]
    (group,) = publish["dependentTasks"]
    tasks = spec["components"][f"comp-{group}"]["dag"]["tasks"]
    assert spec["pipelineInfo"]["name"] == "my-model-v2"
    assert publish["triggerPolicy"] == {"strategy": "ALL_UPSTREAM_TASKS_COMPLETED"}
    # An exit task's failure would not fail the run.
    assert set(tasks.pop("trimtab-publish-2")["dependentTasks"]) == {f"trimtab-{name}" for name in STEPS[-1].after}
    assert tasks.keys() == {f"trimtab-{step.name}" for step in STEPS if not step.always}
    for step in STEPS:
        task = publish if step.always else tasks[f"trimtab-{step.name}"]
        assert step.always or {f"trimtab-{name}" for name in step.after} <= set(task.get("dependentTasks", []))
        assert not task["cachingOptions"].get("enableCache")
        assert "retryPolicy" not in task, "Kubeflow would retry a rejection too"
        assert container(spec, step.name)["image"].startswith(f"{REGISTRY}/trimtab-{step.needs}:")


def test_outputs_are_typed(tmp_path):
    spec, _ = compile_project(tmp_path)

    def types(step):
        outputs = spec["components"][f"comp-trimtab-{step}"]["outputDefinitions"]["artifacts"]
        return {name: output["artifactType"]["schemaTitle"] for name, output in outputs.items()}

    assert types("materialize") == {"dataset": "system.Dataset", "metrics": "system.Metrics"}
    assert types("blend") == {"model": "system.Model", "metrics": "system.Metrics"}
    assert types("parity") == types("compare") == {"report": "system.HTML", "metrics": "system.Metrics"}


def test_pods_get_the_release_and_the_files_settings(tmp_path):
    toleration = {"key": "spot", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 30}
    settings = {
        "resources": {"requests": {"cpu": "500m", "memory": "1Gi"}},
        "labels": {"team": "risk"},
        "tolerations": [toleration],
        "steps": {
            "parity": {"resources": {"limits": {"nvidia.com/gpu": 1}}, "node_selector": {"pool": "gpu"}},
            "materialize": {"secrets": ["warehouse"]},
        },
    }
    spec, pods = compile_project(tmp_path, Deployment(REGISTRY, release="ml"), kubernetes=settings)
    assert len(pods) == len(STEPS) + 1
    for name, pod in pods.items():
        secrets = ["ml-credentials", *(["warehouse"] if name.endswith("materialize") else [])]
        assert [volume["secretName"] for volume in pod["secretAsVolume"]] == secrets
        assert pod["configMapAsVolume"][0]["configMapName"] == "ml-env"
        assert [(mount["constant"], mount["mountPath"]) for mount in pod["pvcMount"]] == [("ml-store", "/store")]
        assert pod["podMetadata"]["labels"] == {"team": "risk", "app.kubernetes.io/part-of": "ml"}
        assert "securityContext" not in pod, "Servers before 2.16 refuse it"
        assert pod["tolerations"] == [{**toleration, "tolerationSeconds": "30"}]
        assert pod.get("nodeSelector") == ({"labels": {"pool": "gpu"}} if name.endswith("parity") else None)
    resources = container(spec, "parity")["resources"]
    assert (resources["resourceCpuRequest"], resources["resourceMemoryRequest"]) == ("500m", "1Gi")
    assert [resources["accelerator"][key] for key in ("resourceType", "resourceCount")] == ["nvidia.com/gpu", "1"]
    assert "accelerator" not in container(spec, "train")["resources"]


def test_pods_get_those_of_the_platforms_settings_that_kubeflow_has(tmp_path):
    settings = {key: SETTINGS[key] for key in ("annotations", "affinity", "volumes", "security_context")}
    spec, pods = compile_project(tmp_path, kubernetes=settings)
    pod = pods["exec-trimtab-train"]
    assert pod["podMetadata"]["annotations"] == settings["annotations"] and "pool" in str(pod["nodeAffinity"])
    assert [volume["mountPath"] for volume in pod["configMapAsVolume"]][1:] == ["/certs"]
    assert pod["securityContext"] == {"runAsUser": "1000650000"}
    assert container(spec, "train")["resources"]["resourceMemoryRequest"] == "512Mi"


def refusal_of(server, text):
    command = [sys.executable, Path(__file__).with_name("older_server.py"), ROOT / ".venvs/kubeflow-protos" / server]
    return subprocess.run(command, input=text, capture_output=True, text=True).stderr


@pytest.mark.parametrize("server", ["2.5", "2.14.3", "2.15.0", "2.16.0"])
def test_an_older_server_knows_every_field(tmp_path, server):
    settings = {key: SETTINGS[key] for key in ("annotations", "volumes")} | {"secrets": ["warehouse"]}
    settings |= {"resources": {"limits": {"nvidia.com/gpu": 1, "cpu": "2"}}, "node_selector": {"pool": "gpu"}}
    settings |= {"tolerations": [{"key": "spot", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 9}]}

    def refusal(*more):
        file = project(tmp_path, kubernetes=settings | {key: SETTINGS[key] for key in more})
        return refusal_of(server, pipeline_yaml(Steps(file, Deployment(REGISTRY))))

    assert refusal() == ""
    # The manual names the first server for each of these.
    assert ('no field named "securityContext"' in refusal("security_context")) == (server != "2.16.0")
    assert ("no field named" in refusal("affinity")) == (server == "2.5")


def test_a_large_project_travels_through_the_store_and_is_refused_without_one(tmp_path, monkeypatch):
    file = project(tmp_path / "project", models=[{"name": "m", "build": "models.py:build"}])
    (code := tmp_path / "project/models.py").write_text(f"# {random.Random(0).randbytes(30_000).hex()}")
    with pytest.raises(InputError, match=r"at most 30,000 travel with a pod\. Give the runs' store"):
        Steps(file, Deployment(REGISTRY))
    steps = Steps(file, Deployment(REGISTRY), store=str(tmp_path / "sent"))
    assert len(steps.project) < 1000 and steps.project in pipeline_yaml(steps)
    (tmp_path / "sent").rename(tmp_path / "mounted")
    with pytest.raises(InputError, match="copy assets/ from there"):
        unpack_project(steps.project, tmp_path / "pod")
    monkeypatch.setenv("TRIMTAB_STORE", str(tmp_path / "mounted"))
    unpack_project(steps.project, tmp_path / "pod")
    assert (tmp_path / "pod/models.py").read_text() == code.read_text()


def test_a_store_on_s3_mounts_no_claim(tmp_path):
    done = trimtab("kubeflow", "compile", project(tmp_path), "--registry", REGISTRY, "--no-store-volume")
    assert "trimtab-env" in done.stdout, done.stderr
    assert "pvcMount" not in done.stdout


def test_a_claim_of_your_own_is_mounted(tmp_path):
    done = trimtab("kubeflow", "compile", project(tmp_path), "--registry", REGISTRY, "--store-claim", "ours")
    _, platform = yaml.safe_load_all(done.stdout)
    pods = platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"].values()
    assert [mount["constant"] for pod in pods for mount in pod["pvcMount"]] == ["ours"] * (len(STEPS) + 1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"resources": {"limits": {"ephemeral-storage": "1Gi"}}}, "resources.limits.ephemeral-storage of"),
        ({"resources": {"requests": {"nvidia.com/gpu": 1}}}, "resources.requests.nvidia.com/gpu of"),
        ({"steps": {"blend": {"resources": {"limits": {"memory": "1.5Gi"}}}}}, "limits.memory of blend is '1.5Gi'"),
        ({"tolerations": [{"keys": "spot"}]}, "the toleration"),
        ({"priority_class": "batch"}, "cannot set priority_class on the pod of"),
        ({"security_context": {"fsGroup": 1}}, "cannot set security_context.fsGroup"),
        ({"volumes": [{"name": "v", "mountPath": "/v", "nfs": {}}]}, "cannot mount the volume 'v'"),
        ({"volumes": [{"name": "v", "mountPath": "/v", "configMap": {"name": "ca.crt"}}]}, "after 'ca.crt'"),
        ({"security_context": {"runAsUser": "me"}}, "refuses security_context or affinity"),
        ({"secrets": ["a.b"]}, "the Secret 'a.b'"),
        ({"secrets": ["trimtab-mlflow-admin"]}, "holds MLflow's administrator"),
    ],
)
def test_what_kubeflow_cannot_set_is_an_error(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        compile_project(tmp_path, kubernetes=settings)


@pytest.mark.parametrize("text", ["$(HOME)", "a$$b", "x{{workflow.name}}"])
def test_an_override_that_the_cluster_would_rewrite_is_an_error(tmp_path, text):
    with pytest.raises(InputError, match="Put this value in the pipeline file"):
        compile_project(tmp_path, assignments=[f"tracking.experiment={text}"])


def test_the_output_never_replaces_the_pipeline_file(tmp_path):
    file = project(tmp_path)
    before, done = file.read_text(), trimtab("kubeflow", "compile", file, "--registry", REGISTRY, "--output", file)
    assert (done.returncode, file.read_text()) == (2, before)


def test_without_the_sdk_the_command_names_the_extra():
    done = trimtab("kubeflow", "compile", EXAMPLE, "--registry", REGISTRY, program=IMAGE_BIN / "trimtab")
    assert done.returncode == 2
    assert ".[kubeflow]" in done.stderr


def without(modules, code):
    """Fails at any attempt to import them, even one that would be caught because they are not installed."""
    return subprocess.run([sys.executable, "-c", WATCHED, modules, code], capture_output=True, text=True)


def test_compiling_loads_neither_tensorflow_nor_spark():
    arguments = ["kubeflow", "compile", str(EXAMPLE), "--registry", REGISTRY]
    code = f"from trimtab.cli.main import app; app({arguments})"
    done = without("tensorflow,keras,pyspark", code)
    assert (done.returncode, done.stderr) == (0, "")
    assert "exec-trimtab-train" in done.stdout
    assert "kfp was imported" in without("kfp", code).stderr


def test_the_containers_part_and_the_help_load_no_kfp():
    done = without("kfp,kfp_server_api", "import trimtab.runners.kubeflow.task, trimtab.cli.main")
    assert (done.returncode, done.stderr) == (0, "")
