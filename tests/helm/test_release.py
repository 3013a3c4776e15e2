"""What a release holds beside its pipelines."""

import json
import operator
import re

import pytest
import yaml
from kubernetes import client
from mlflow.server.security_utils import is_allowed_host_header, should_block_cors_request

from support.projects import ROOT
from trimtab import __version__
from trimtab.runners.deployment import Deployment
from trimtab.spec.kubernetes import Workers
from trimtab.spec.pods import POD_LABEL, SCRATCH_MOUNT, STORE_MOUNT, USER_ID
from trimtab.workers.kubernetes.fence import SWITCH_VARIABLE, require_closed
from trimtab.workers.kubernetes.objects import GroupPlan

CHART = ROOT / "helm" / "trimtab"
DEPLOYMENT = Deployment("registry.example/ml", release="ml", namespace="team")
PIPELINES = {"churn": {"file": "name: churn\nschedule: '@daily'"}}
TOLERATIONS = [{"key": "pool", "operator": "Exists", "effect": "NoSchedule"}]
CONTROLLER = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "traefik"}}}
EVERYTHING = {
    "image": {"tag": "7", "pullPolicy": "Never", "pullSecrets": ["pull"]},
    "store": {"volume": {"storageClass": "-", "volumeName": "disk", "size": "1Ti"}},
    "s3": {"endpoint": "http://s3.example:8333", "region": "north-1"},
    "credentials": {"password": "a pass$(word) of 'ours'", "env": {"AWS_SECRET_ACCESS_KEY": "hidden/key"}},
    "env": {"LIMIT": 20260301},
    "mlflow": {
        "url": "https://runs.example:8443/",
        "allowedHosts": ["other.example"],
        "ingress": {"enabled": True, "host": "mlflow.example", "className": "traefik", "tlsSecret": "tls"},
        "database": {"existingSecret": "postgres"},
        "volume": {"storageClass": "fast"},
        "nodeSelector": {"pool": "services"},
        "tolerations": TOLERATIONS,
    },
    "pipelines": PIPELINES,
    "runs": {"timeoutSeconds": 2592000},
    "gpu": {"resource": "amd.com/gpu", "runtimeClassName": "gpu", "tolerations": TOLERATIONS},
    "serviceAccount": {"annotations": {"role": "trainer"}},
    "rbac": {
        "extraRules": [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["create"]}],
        "orchestrators": [{"name": "airflow-worker", "namespace": "airflow"}],
    },
    "networkPolicy": {"mlflowFrom": [CONTROLLER]},
}


@pytest.fixture(scope="module")
def plain(render):
    return render(pipelines=PIPELINES)


@pytest.fixture(scope="module")
def full(render):
    return render(**EVERYTHING)


def option(release, name):
    arguments = release.containers("ml-mlflow")["mlflow"]["args"]
    return next((word.partition("=")[2].split(",") for word in arguments if word.startswith(f"--{name}=")), None)


def test_names_are_those_that_the_runners_look_for(plain):
    assert plain.names("ServiceAccount") == {DEPLOYMENT.service_account, "ml-sweeper"}
    assert plain.names("Secret") == {DEPLOYMENT.secret, "ml-mlflow-admin", "ml-pipeline-churn"}
    assert DEPLOYMENT.store_claim in plain.names("PersistentVolumeClaim")
    assert plain.get("ConfigMap", DEPLOYMENT.config_map)["data"] == {
        "TRIMTAB_STORE": STORE_MOUNT,
        "TRIMTAB_DATA": f"{STORE_MOUNT}/data",
        "TRIMTAB_RELEASE": "ml",
        "TRIMTAB_STORE_CLAIM": DEPLOYMENT.store_claim,
        "TRIMTAB_SPARK_IMAGE": f"registry.example/ml/trimtab-spark:{__version__}",
        "TRIMTAB_WORKER_IMAGE": f"registry.example/ml/trimtab-tensorflow:{__version__}",
        "TRIMTAB_WORKER_GPU_IMAGE": f"registry.example/ml/trimtab-tensorflow-cuda:{__version__}",
        "TRIMTAB_GPU_RESOURCE": "nvidia.com/gpu",
        "MLFLOW_TRACKING_URI": "http://ml-mlflow.team.svc:5000",
        "MLFLOW_DISABLE_TELEMETRY": "true",
    }
    assert plain.pods()["ml-churn"]["spec"]["serviceAccountName"] == DEPLOYMENT.service_account
    for step in plain.containers("ml-churn").values():
        assert {STORE_MOUNT, SCRATCH_MOUNT} < {mount["mountPath"] for mount in step["volumeMounts"]}


def test_optional_settings_reach_the_steps(full):
    env = full.get("ConfigMap", "ml-env")["data"]
    assert json.loads(env["TRIMTAB_GPU_POD"]) == {"runtimeClassName": "gpu", "tolerations": TOLERATIONS}
    assert {
        "TRIMTAB_GPU_RESOURCE": "amd.com/gpu",
        "TRIMTAB_IMAGE_PULL_POLICY": "Never",
        "TRIMTAB_MLFLOW_URL": "https://runs.example:8443",
        "AWS_ENDPOINT_URL": "http://s3.example:8333",
        "AWS_REGION": "north-1",
        "LIMIT": "20260301",
    }.items() <= env.items()
    for name, pod in full.pods().items():
        assert pod["spec"]["imagePullSecrets"] == [{"name": "pull"}]
        assert {(one["image"][-2:], one["imagePullPolicy"]) for one in full.containers(name).values()} == {
            (":7", "Never")
        }


def test_every_field_is_one_that_kubernetes_knows(plain, full):
    for found in plain.objects + full.objects:
        parsed = getattr(client, f"V1{found['kind']}").from_dict(found)
        assert client.ApiClient().sanitize_for_serialization(parsed) == found


def test_every_pod_is_restricted_and_holds_no_token_by_default(full):
    assert set(full.pods()) == {"ml-mlflow", "ml-toolbox", "ml-test", "ml-churn", "ml-sweeper"}
    for name, pod in full.pods().items():
        spec, context = pod["spec"], pod["spec"]["securityContext"]
        assert pod["metadata"]["labels"][POD_LABEL] == "ml"
        assert context["runAsUser"] == context["runAsGroup"] == context["fsGroup"] == USER_ID
        assert context["runAsNonRoot"] and context["seccompProfile"] == {"type": "RuntimeDefault"}
        assert spec["automountServiceAccountToken"] is False
        assert not any(key.startswith("host") for key in spec)
        kinds = {key for volume in spec["volumes"] for key in volume}
        assert kinds <= {"name", "emptyDir", "secret", "projected", "persistentVolumeClaim"}
        for container in full.containers(name).values():
            assert container["securityContext"] == {
                "allowPrivilegeEscalation": False,
                "readOnlyRootFilesystem": True,
                "capabilities": {"drop": ["ALL"]},
            }


def test_the_runner_may_do_only_what_the_launcher_needs(plain, full):
    def allowed(release):
        return {rule["resources"][0]: set(rule["verbs"]) for rule in release.get("Role", "ml-runner")["rules"]}

    assert allowed(plain) == {
        "jobs": {"create", "get", "list", "delete"},
        "services": {"create", "list", "delete"},
        "pods": {"get", "list"},
        "pods/log": {"get"},
        "events": {"list"},
        "networkpolicies": {"create", "list", "delete"},
    }
    assert allowed(full) == {**allowed(plain), "configmaps": {"create"}}
    assert plain.names("RoleBinding") == {"ml-runner", "ml-sweeper"}
    assert full.get("RoleBinding", "ml-orchestrator")["subjects"] == [
        {"kind": "ServiceAccount", "name": "airflow-worker", "namespace": "airflow"}
    ]
    assert all(found["metadata"]["namespace"] == "team" for found in full.objects)


def test_there_is_no_default_password(render, plain):
    for name, key in (("ml-credentials", "MLFLOW_TRACKING_PASSWORD"), ("ml-mlflow-admin", "password")):
        first, second = (release.secret(name)[key] for release in (plain, render()))
        assert first != second and len(first) == 32


def test_only_mlflows_own_pod_gets_the_administrator(full):
    assert full.secret("ml-mlflow-admin") == {"username": "admin", "password": "a pass$(word) of 'ours'"}
    assert [name for name, pod in full.pods().items() if "ml-mlflow-admin" in json.dumps(pod)] == ["ml-mlflow"]
    assert [name for name in full.names("Secret") if "(word)" in str(full.secret(name))] == ["ml-mlflow-admin"]
    rules = [rule for name in full.names("Role") for rule in full.get("Role", name)["rules"]]
    assert not {"secrets", "pods/exec", "*"} & {resource for rule in rules for resource in rule["resources"]}


def test_secrets_are_only_in_the_secret(helm, full):
    keys = full.secret("ml-credentials")
    assert (keys["MLFLOW_TRACKING_USERNAME"], keys["AWS_SECRET_ACCESS_KEY"]) == ("trimtab-runs", "hidden/key")
    shown = helm("install --dry-run=client", EVERYTHING).stdout
    assert "--from=cronjob/ml-churn" in shown.partition("NOTES:")[2]
    assert "(word)" not in shown and "hidden/key" not in shown


def test_a_change_of_password_reaches_runs_and_restarts_mlflow_and_nothing_else_does(render):
    def seen(password, **values):
        release = render(credentials={"password": password}, **values)
        return release.pods()["ml-mlflow"], release.pods()["ml-toolbox"], release.secret("ml-credentials")

    first = seen("the first password")
    assert seen("the first password", pipelines=PIPELINES) == first
    assert all(map(operator.ne, seen("another password"), first))
    assert seen("")[0] != seen("")[0]  # As under a tool that only renders the chart.


def test_uninstalling_keeps_the_data_and_the_password(plain):
    kept = {
        (found["kind"], found["metadata"]["name"])
        for found in plain.objects
        if found["metadata"].get("annotations", {}).get("helm.sh/resource-policy") == "keep"
    }
    claims = {("PersistentVolumeClaim", name) for name in ("ml-store", "ml-mlflow")}
    assert kept == {*claims, ("Secret", "ml-credentials"), ("Secret", "ml-mlflow-admin")}


def test_a_claim_takes_the_default_class_a_named_one_or_none(plain, full):
    assert "storageClassName" not in plain.get("PersistentVolumeClaim", "ml-store")["spec"]
    assert full.get("PersistentVolumeClaim", "ml-mlflow")["spec"]["storageClassName"] == "fast"
    assert full.get("PersistentVolumeClaim", "ml-store")["spec"] == {
        "accessModes": ["ReadWriteMany"],
        "resources": {"requests": {"storage": "1Ti"}},
        "storageClassName": "",
        "volumeName": "disk",
    }


def test_existing_claims_and_an_existing_secret_are_used_and_not_made(render):
    release = render(
        store={"volume": {"existingClaim": "ours"}},
        mlflow={"volume": {"existingClaim": "theirs"}},
        credentials={"create": False},
        pipelines=PIPELINES,
    )
    assert not release.names("PersistentVolumeClaim") and release.names("Secret") == {"ml-pipeline-churn"}
    assert release.get("ConfigMap", "ml-env")["data"]["TRIMTAB_STORE_CLAIM"] == "ours"
    claims = {name: re.findall(r'"claimName": "(\w+)"', json.dumps(pod)) for name, pod in release.pods().items()}
    assert claims.pop("ml-sweeper") == []
    assert claims == {"ml-churn": ["ours"], "ml-toolbox": ["ours"], "ml-test": ["ours"], "ml-mlflow": ["theirs"]}


def test_s3_and_postgresql_need_no_volume(render):
    release = render(
        store={"uri": "s3://bucket/trimtab/"},
        mlflow={"artifacts": "s3://bucket/mlflow", "database": {"existingSecret": "postgres"}},
        pipelines=PIPELINES,
    )
    assert "persistentvolumeclaim" not in release.text.lower()
    for name, pod in release.pods().items():
        mounted = {mount["name"] for one in release.containers(name).values() for mount in one["volumeMounts"]}
        assert mounted == {volume["name"] for volume in pod["spec"]["volumes"]}
    env = release.get("ConfigMap", "ml-env")["data"]
    assert [env[f"TRIMTAB_{key}"] for key in ("STORE", "DATA", "STORE_CLAIM")] == [
        "s3://bucket/trimtab",
        "s3a://bucket/trimtab/data",
        "",
    ]
    assert option(release, "artifacts-destination") == ["s3://bucket/mlflow"]


def test_a_teams_own_mlflow_gets_no_server_and_no_made_up_password(render):
    release = render(mlflow={"enabled": False, "trackingUri": "https://mlflow.example"})
    assert not [found for found in release.objects if found["metadata"]["name"].startswith("ml-mlflow")]
    assert release.secret("ml-credentials") == {}
    assert release.get("ConfigMap", "ml-env")["data"]["MLFLOW_TRACKING_URI"] == "https://mlflow.example"
    account = {"username": "trimtab-runs", "password": "theirs"}
    release = render(mlflow={"enabled": False, "trackingUri": "https://mlflow.example"}, credentials=account)
    assert release.secret("ml-credentials") == {f"MLFLOW_TRACKING_{key.upper()}": text for key, text in account.items()}


def test_mlflow_accepts_its_names_and_no_others(plain, full):
    inside = ["ml-mlflow", "ml-mlflow:5000", "ml-mlflow.team:5000", "ml-mlflow.team.svc.cluster.local:5000"]
    outside = ["mlflow.example", "runs.example:8443", "other.example"]
    for release, expected in ((plain, inside), (full, inside + outside)):
        hosts = option(release, "allowed-hosts")
        assert [host for host in [*inside, *outside, "else.example"] if is_allowed_host_header(hosts, host)] == expected
    origins = ["https://mlflow.example", "https://runs.example:8443", "http://localhost:5000", "https://else.example"]
    blocked = [one for one in origins if should_block_cors_request(one, "POST", option(full, "cors-allowed-origins"))]
    assert blocked == ["https://else.example"]


def test_the_service_and_the_policies_select_the_right_pods(render, full):
    def selected(labels):
        return {name for name, pod in full.pods().items() if labels.items() <= pod["metadata"]["labels"].items()}

    server, workers = (full.get("NetworkPolicy", name)["spec"] for name in ("ml-mlflow", "ml-workers"))
    assert selected(full.get("Service", "ml-mlflow")["spec"]["selector"]) == {"ml-mlflow"}
    assert selected(server["podSelector"]["matchLabels"]) == {"ml-mlflow"}
    assert server["ingress"][0]["from"] == [{"podSelector": {"matchLabels": {POD_LABEL: "ml"}}}, CONTROLLER]
    assert workers["podSelector"] == {"matchLabels": {POD_LABEL: "ml", "app.kubernetes.io/component": "worker"}}
    assert workers["policyTypes"] == ["Ingress"] and "ingress" not in workers


def test_no_policy_of_the_charts_reopens_a_group_and_the_switch_turns_all_off(render, full):
    owner, env = {"metadata": {"name": "step", "uid": "1"}, "spec": {}}, full.get("ConfigMap", "ml-env")["data"]
    group = GroupPlan("group", "run", 0, 2, [], Workers(), "cpu", owner, env)
    require_closed(group, [group.policy(), *(one for one in full.objects if one["kind"] == "NetworkPolicy")])
    off = render(networkPolicy={"enabled": False})
    assert "networkpolic" not in off.text.lower()
    assert (env.get(SWITCH_VARIABLE), off.get("ConfigMap", "ml-env")["data"][SWITCH_VARIABLE]) == (None, "false")


@pytest.mark.parametrize(
    ("assignments", "said"),
    [
        ("image.registry=", "image.registry is not set"),
        ("mlflow.enable=false", "enable"),
        ("store.uri=/data", "uri"),
        ("store.uri=s3://key:secret@bucket", "uri"),
        ("runs.retries=-1", "retries"),
        ("credentials.password=short", "12 characters"),
        ("credentials.username=trimtab-runs", "is the runs' account"),
        ("credentials.create=false,credentials.password=a-long-password", "your Secret ml-credentials"),
        ("mlflow.enabled=false", "set mlflow.trackingUri"),
        ("mlflow.trackingUri=https://mlflow.example", "Set mlflow.enabled to false"),
        ("mlflow.ingress.enabled=true", "set mlflow.ingress.host"),
        ("mlflow.ingress.enabled=true,mlflow.ingress.host=mlflow.example", "networkPolicy.mlflowFrom"),
    ],
)
def test_bad_values_are_refused(refusal, assignments, said):
    assert said in refusal("--set", assignments)


def test_the_manual_names_every_value():
    def keys(schema, prefix=""):
        for key, inner in schema["properties"].items():
            yield from keys(inner, f"{prefix}{key}.") if "properties" in inner else [prefix + key]

    manual = (ROOT / "docs/helm.md").read_text()
    values = set(keys(json.loads((CHART / "values.schema.json").read_text()))) - {"global"}
    assert {key for key in values if not re.search(rf"`{re.escape(key)}[`.]", manual)} == set()
    assert {key.partition(".")[0] for key in values} == set(yaml.safe_load((CHART / "values.yaml").read_text()))
