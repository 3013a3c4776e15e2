"""The settings of a task's pod, as far as Kubeflow lets a pipeline make them.

In a profile, Kubeflow itself gives steps no Istio sidecar. Workers' pods are the train step's, and take every setting.
"""

from kfp import dsl, kubernetes

from trimtab.errors import InputError
from trimtab.runners.deployment import Deployment
from trimtab.runners.kubeflow import interfaces
from trimtab.spec.kubernetes import Pod
from trimtab.spec.pods import POD_LABEL, SCRATCH_MOUNT, STEP_REQUESTS, STORE_MOUNT

_ENVIRONMENT_MOUNT = "/etc/trimtab"
_SECURITY = {"runAsUser": "run_as_user", "runAsGroup": "run_as_group", "runAsNonRoot": "run_as_non_root"}
_ELSEWHERE = "Set it under kubernetes.workers alone, or have an admission policy of the cluster set it."


def place(task: dsl.PipelineTask, step_name: str, pod: Pod, deployment: Deployment) -> None:
    """Gives a task's pod what the chart provides, and the pipeline file's `kubernetes` settings."""
    _refuse_what_kubeflow_lacks(step_name, pod)
    _mount_environment(task, step_name, pod, deployment)
    _mount_volumes(task, step_name, pod)
    _request_resources(task, step_name, pod)
    if deployment.store_volume:
        kubernetes.mount_pvc(task, deployment.store_claim, STORE_MOUNT)
    kubernetes.empty_dir_mount(task, "trimtab-scratch", SCRATCH_MOUNT)
    # Only where it is asked for, since servers before 2.16 refuse it. The images have a user of their own.
    try:
        if security := {_SECURITY[key]: value for key, value in pod.security_context.items() if value is not None}:
            kubernetes.set_security_context(task, **security)
        if pod.affinity:
            kubernetes.add_node_affinity_json(task, pod.affinity["nodeAffinity"])
    except (TypeError, ValueError) as error:
        raise InputError(f"kubernetes: Kubeflow refuses security_context or affinity of {step_name}. {error}") from None
    for key, value in pod.annotations.items():
        kubernetes.add_pod_annotation(task, key, value)
    kubernetes.use_field_path_as_env(task, "TRIMTAB_POD_NAME", "metadata.name")
    for key, value in {**pod.labels, POD_LABEL: deployment.release}.items():
        kubernetes.add_pod_label(task, key, value)
    for key, value in pod.node_selector.items():
        kubernetes.add_node_selector(task, key, value)
    for toleration in pod.tolerations:
        spelled = {key.replace("tolerationSeconds", "toleration_seconds"): value for key, value in toleration.items()}
        try:
            kubernetes.add_toleration(task, **spelled)
        except (TypeError, ValueError):
            raise InputError(
                f"kubernetes: the toleration {toleration} of {step_name} is not valid. "
                "Give key, operator, value and effect as text, and tolerationSeconds as a number."
            ) from None


def _mount_environment(task: dsl.PipelineTask, step_name: str, pod: Pod, deployment: Deployment) -> None:
    """As files, since Kubeflow must know a key's name to make a variable of it.

    That also keeps the store's AWS keys from Kubeflow's launcher, which has an object store of its own.
    """
    pod.refuse_admin_secret(deployment.release)
    folders = [f"{_ENVIRONMENT_MOUNT}/config"]
    kubernetes.use_config_map_as_volume(task, deployment.config_map, folders[0])
    for secret in dict.fromkeys([deployment.secret, *pod.secrets]):
        if "." in secret:
            raise InputError(
                f"kubernetes: the Secret '{secret}' of {step_name} has a dot in its name. Kubeflow names the volume "
                "after it, where a dot is not allowed. Use a Secret with another name."
            )
        folders.append(f"{_ENVIRONMENT_MOUNT}/secrets/{secret}")
        kubernetes.use_secret_as_volume(task, secret, folders[-1])
    task.set_env_variable(interfaces.ENVIRONMENT_FOLDERS, ":".join(folders))


def _request_resources(task: dsl.PipelineTask, step_name: str, pod: Pod) -> None:
    setters = {
        ("requests", "cpu"): task.set_cpu_request,
        ("requests", "memory"): task.set_memory_request,
        ("limits", "cpu"): task.set_cpu_limit,
        ("limits", "memory"): task.set_memory_limit,
    }
    limits = pod.resources.get("limits", {})
    accelerator = next((name for name in limits if "/" in name), "")
    for kind, amounts in pod.resources_or(STEP_REQUESTS).items():
        for name, amount in amounts.items():
            where = f"kubernetes: resources.{kind}.{name} of {step_name} is '{amount}'"
            try:
                if (kind, name) in setters:
                    setters[kind, name](amount)
                elif name == accelerator and amount == limits[name]:
                    task.set_accelerator_type(name).set_accelerator_limit(amount)
                else:
                    raise InputError(
                        f"{where}, but Kubeflow sets only cpu, memory, and a limit on one accelerator such as "
                        "nvidia.com/gpu. Remove it."
                    )
            except ValueError as error:
                raise InputError(f"{where}, which Kubeflow refuses. {error}") from None


def _refuse_what_kubeflow_lacks(step_name: str, pod: Pod) -> None:
    lacking = [name for name in ("priority_class", "topology_spread", "patch") if getattr(pod, name)]
    lacking += [f"affinity.{key}" for key in pod.affinity if key != "nodeAffinity"]
    lacking += [
        f"security_context.{k}" for k, v in pod.security_context.items() if v is not None and k not in _SECURITY
    ]
    if lacking:
        raise InputError(f"kubernetes: Kubeflow cannot set {lacking[0]} on the pod of {step_name}. {_ELSEWHERE}")


def _mount_volumes(task: dsl.PipelineTask, step_name: str, pod: Pod) -> None:
    """Kubeflow names each volume itself, and can make none read-only but a Secret or a ConfigMap."""
    taken = set(pod.secrets)

    def named(name: object) -> str:
        if "." in str(name) or name in taken:
            raise InputError(
                f"kubernetes: Kubeflow names a volume of {step_name} after '{name}', which must so have no dot and "
                "be mounted once. Use another."
            )
        taken.add(str(name))
        return str(name)

    for volume in pod.volumes:
        path, rest = volume["mountPath"], {k: v for k, v in volume.items() if k not in ("name", "mountPath")}
        match rest:
            case {"persistentVolumeClaim": {"claimName": name, **more}, **others} if not (more or others):
                kubernetes.mount_pvc(task, named(name), path)
            case {"secret": {"secretName": name, **more}, **others} if not more and others.keys() <= {"readOnly"}:
                kubernetes.use_secret_as_volume(task, named(name), path)
            case {"configMap": {"name": name, **more}, **others} if not more and others.keys() <= {"readOnly"}:
                kubernetes.use_config_map_as_volume(task, named(name), path)
            case {"emptyDir": dict(given), **others} if not others:
                kubernetes.empty_dir_mount(task, volume["name"], path, given.get("medium"), given.get("sizeLimit"))
            case _:
                raise InputError(
                    f"kubernetes: Kubeflow cannot mount the volume '{volume['name']}' on the pod of {step_name}. It "
                    f"takes a whole claim for writing, a whole Secret or ConfigMap, or an emptyDir. {_ELSEWHERE}"
                )
