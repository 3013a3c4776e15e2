"""From an entry of `pipelines` to a CronJob."""

import pytest
import yaml

from support.pod_settings import SETTINGS as PLATFORM
from support.pod_settings import assert_applied
from trimtab.errors import EXIT_FAILED, EXIT_REJECTED, InputError
from trimtab.runners.deployment import Deployment
from trimtab.spec import yaml_text
from trimtab.spec.graph import STEPS
from trimtab.spec.loading import parse_assignments
from trimtab.spec.pipeline import Pipeline
from trimtab.spec.pods import POD_LABEL

FILE = "name: churn\nsource: data.csv\nlabel: y\ntask: classification\n"
POD = {"metadata.labels['batch.kubernetes.io/job-name']": "ml-churn-29000", "metadata.name": "ml-churn-29000-abcde"}
SETTINGS = """
kubernetes:
  resources: {requests: {cpu: 1, memory: 1Gi}}
  node_selector: {pool: batch}
  tolerations: [{key: batch, operator: Exists}]
  secrets: [warehouse]
  labels: {budget: 20260301}
  steps:
    materialize:
      resources: {requests: {memory: 8Gi}, limits: {memory: 8Gi}}
      secrets: [jdbc, warehouse]
      node_selector: {disk: ssd}
    parity: {tolerations: [{key: big, operator: Exists}], labels: {app.kubernetes.io/part-of: other}}
  workers: {node_selector: {pool: gpu}, secrets: [workers]}
"""


def churn(more="", **entry):
    return {"churn": {"file": FILE + more, **entry}}


def test_the_pod_runs_the_graphs_steps_in_their_images(render):
    release = render(pipelines=churn(), runs={"retries": 5})
    containers, deployment = release.containers("ml-churn"), Deployment("registry.example/ml")
    assert [(name, one["image"]) for name, one in containers.items()] == [
        (step.name, deployment.image(step)) for step in STEPS
    ]
    main = release.pods()["ml-churn"]["spec"]["containers"]
    assert [one["name"] for one in main] == [step.name for step in STEPS if step.always]
    for step in STEPS:
        assert all(list(containers).index(name) < list(containers).index(step.name) for name in step.after)
        arguments, env = release.process(containers[step.name], POD)
        assert arguments[:3] == ["trimtab", "step", step.name]
        assert {"--run-id=ml-churn-29000", "--retries=5"} < set(arguments)
        assert ("--keep-going" in arguments) != step.always
        assert env["TRIMTAB_POD_NAME"] == "ml-churn-29000-abcde"


def test_only_a_lost_pod_is_replaced(render):
    job = render(pipelines=churn(), runs={"podRetries": 4}).get("CronJob", "ml-churn")["spec"]["jobTemplate"]["spec"]
    assert (job["backoffLimit"], job["podReplacementPolicy"]) == (4, "Failed")
    assert job["template"]["spec"]["restartPolicy"] == "Never"
    evicted, *rules = job["podFailurePolicy"]["rules"]
    assert (evicted["action"], evicted["onPodConditions"][0]["type"]) == ("Ignore", "DisruptionTarget")
    assert {(rule["action"], rule["onExitCodes"]["operator"]) for rule in rules} == {("FailJob", "In")}
    assert {rule["onExitCodes"].get("containerName"): rule["onExitCodes"]["values"] for rule in rules} == {
        None: [InputError.exit_status, EXIT_REJECTED],
        "publish": [EXIT_FAILED],
    }


@pytest.mark.parametrize(
    ("more", "entry", "schedule", "is_suspended"),
    [
        ('schedule: "*/5 3 * * *"', {}, "*/5 3 * * *", False),
        ('schedule: "0 3 * * *"', {"schedule": "@hourly"}, "@hourly", False),
        ('schedule: "0 3 * * *"', {"suspend": True}, "0 3 * * *", True),
        ("", {"suspend": False}, "@yearly", True),
    ],
)
def test_the_schedule_is_the_files_unless_the_values_have_one(render, more, entry, schedule, is_suspended):
    spec = render(pipelines=churn(more, **entry)).get("CronJob", "ml-churn")["spec"]
    assert (spec["schedule"], spec["suspend"], spec["timeZone"]) == (schedule, is_suspended, "Etc/UTC")


def test_files_arrive_unchanged(render, tmp_path):
    text = '  # {{ fail "read as a template" }} $(HOME) \\n "é" 🛫 <no>\r\n---\n\tx = 1 \n\n\n'
    files = {
        "pipeline.yaml": FILE + "# {{ .Values }} é\n\n",
        "models.py": text,
        "nets/__init__.py": "",
        "nets/a.py": "1",
    }
    flags = []
    for index, (path, content) in enumerate(files.items()):
        (tmp_path / str(index)).write_bytes(content.encode())
        key = {"pipeline.yaml": "file", "nets/a.py": r"code.nets/a\.py"}.get(path, f"code.{path}")
        flags.append(f"--set-file=pipelines.churn.{key}={tmp_path / str(index)}")
    release = render(*flags, pipelines={"other": {"file": FILE}})
    assert release.project("ml-churn") == files
    assert release.project("ml-other") == {"pipeline.yaml": FILE}


def test_overrides_arrive_unchanged(render):
    overrides = {
        "source.sql": "SELECT '$(MLFLOW_TRACKING_PASSWORD)', '$$', \"{{ x }}\"\nFROM source WHERE a < 1 -- é: #",
        "source.options": {"url": "jdbc:postgresql://db:5432/shop", "password": "${PASSWORD}"},
        "train": {"epochs": 20000000},
        "models.0.params": {"learning_rate": 1e-7, "name": "1e3"},
        "kubernetes.workers.queue": "no",
    }
    release = render(pipelines=churn(overrides=overrides))
    for container in release.containers("ml-churn").values():
        sets = [word.removeprefix("--set=") for word in release.process(container, POD)[0] if word.startswith("--set=")]
        assert parse_assignments(sets) == overrides


def test_each_step_gets_its_own_settings_and_the_pod_those_of_all(render):
    release = render(pipelines=churn(SETTINGS))
    kubernetes = Pipeline.model_validate(yaml_text.parse(FILE + SETTINGS, "file")).kubernetes
    for name, container in release.containers("ml-churn").items():
        expected = kubernetes.for_step(name)
        assert yaml.load(yaml.dump(container["resources"]), yaml.BaseLoader) == expected.resources
        assert [source["secretRef"]["name"] for source in container["envFrom"][2:]] == expected.secrets
    pod = release.pods()["ml-churn"]
    assert pod["spec"]["nodeSelector"] == {"pool": "batch", "disk": "ssd"}
    assert [toleration["key"] for toleration in pod["spec"]["tolerations"]] == ["batch", "big"]
    assert {"budget": "20260301", POD_LABEL: "ml"}.items() <= pod["metadata"]["labels"].items()


def test_the_pod_gets_the_platforms_settings_and_a_step_its_own_volume(render):
    own = {"steps": {"shard": {"volumes": [{"name": "fast", "mountPath": "/fast", "emptyDir": {}}]}}}
    release = render(pipelines=churn(yaml.safe_dump({"kubernetes": PLATFORM | own})))
    for name, container in release.containers("ml-churn").items():
        assert_applied(release.pods()["ml-churn"], container)
        assert ("/fast" in [mount["mountPath"] for mount in container["volumeMounts"]]) == (name == "shard")


def test_a_patched_init_container_comes_before_the_steps_and_a_steps_volume_replaces_its_namesake(render):
    own = {"steps": {"shard": {"volumes": [{"name": "certs", "mountPath": "/certs", "emptyDir": {}}]}}}
    own["patch"] = {"spec": {"initContainers": [{"name": "proxy"}, {"name": "wait"}]}}
    release = render(pipelines=churn(yaml.safe_dump({"kubernetes": PLATFORM | own})))
    assert list(release.containers("ml-churn"))[:3] == ["proxy", "wait", "materialize"]
    volumes = release.pods()["ml-churn"]["spec"]["volumes"]
    assert [one for one in volumes if one["name"] == "certs"] == [{"name": "certs", "emptyDir": {}}]


@pytest.mark.parametrize(("given", "expected"), [(1000650000, 1000650000), (0, None)])
def test_every_pod_takes_any_user_id_or_leaves_it_to_the_platform(render, given, expected):
    for pod in render(pipelines=churn(), userId=given).pods().values():
        found = [pod["spec"]["securityContext"].get(key) for key in ("runAsUser", "runAsGroup", "fsGroup")]
        assert found == [expected] * 3 and pod["spec"]["securityContext"]["runAsNonRoot"]


def test_a_default_request_is_never_put_beside_a_files_lower_limit(render):
    more = "kubernetes: {steps: {shard: {resources: {limits: {memory: 300Mi}}}}}"
    containers = render(pipelines=churn(more)).containers("ml-churn")
    assert containers["shard"]["resources"] == {"limits": {"memory": "300Mi"}}
    assert containers["blend"]["resources"] == {"requests": {"cpu": "100m", "memory": "512Mi"}}


@pytest.mark.parametrize(
    ("more", "steps"),
    [
        ("", ["train"]),
        ("spark: {master: 'k8s://https://api.example'}", ["materialize", "train"]),
        ("train: {device: gpu}", ["train", "blend", "parity", "compare"]),
        ("train: {device: gpu}\ntracking: {uri: 'https://me:secret@mlflow.example'}", ["train", "blend", "parity"]),
    ],
)
def test_only_steps_that_start_pods_get_the_token(render, more, steps):
    containers = render(pipelines=churn(more)).containers("ml-churn")
    assert [name for name, one in containers.items() if "token" in [m["name"] for m in one["volumeMounts"]]] == steps


@pytest.mark.parametrize(
    ("pipelines", "said"),
    [
        ({"churn": {"file": "churn/pipeline.yaml"}}, "--set-file pipelines.churn.file=PATH"),
        ({"churn": {"schedule": "@daily"}}, "file"),
        ({"My_Pipeline": {"file": FILE}}, "My_Pipeline"),
        ({"x" * 50: {"file": FILE}}, "52 characters"),
        (churn(schedule="daily"), "schedule"),
        (churn(code={"../models.py": ""}), "../models.py"),
        (churn("models: [{name: a, build: './nets/a.py:build'}]"), "--set-file pipelines.churn.code.nets/a.py=PATH"),
        (churn(overrides={"schedule": "@daily"}), "Set pipelines.churn.schedule"),
        (churn(overrides={"kubernetes": {"secrets": ["a"]}}), "Set it in the pipeline file"),
        (churn("kubernetes: {steps: {blend: {secrets: [ml-mlflow-admin]}}}"), "holds MLflow's administrator"),
        (churn(overrides={"source.options.password": "hunter22"}), "overrides holds a password"),
        (churn(overrides={"source": {"options": {"url": "mysql://me:hunter22@db"}}}), "overrides holds a password"),
        (churn("kubernetes: {volumes: [{name: a, secret: {secretName: ml-mlflow-admin}}]}"), "MLflow's administrator"),
        (churn("kubernetes: {node_selector: {gpu: yes}}"), "Put it in quotes"),
        (
            churn("kubernetes: {node_selector: {pool: a}, steps: {parity: {node_selector: {pool: b}}}}"),
            "parity has pool=b in its node_selector, and an earlier step has pool=a",
        ),
    ],
)
def test_a_pipeline_that_could_not_run_is_refused(refusal, pipelines, said):
    assert said in refusal(pipelines=pipelines)
