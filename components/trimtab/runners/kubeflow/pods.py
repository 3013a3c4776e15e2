"""Gives a task's pod what the chart provides, and the pipeline file's `kubernetes` settings."""

from kfp import dsl, kubernetes

from trimtab.errors import InputError
from trimtab.runners.deployment import Deployment
from trimtab.runners.kubeflow.interfaces import ENVIRONMENT_FOLDERS
from trimtab.spec.kubernetes import Pod
from trimtab.spec.pods import POD_LABEL, SCRATCH_MOUNT, STORE_MOUNT, USER_ID, refuse_admin_secret

_ENVIRONMENT_MOUNT = "/etc/trimtab"


def place(task: dsl.PipelineTask, step_name: str, pod: Pod, deployment: Deployment) -> None:
    _mount_environment(task, step_name, pod, deployment)
    _request_resources(task, step_name, pod)
    if deployment.store_volume:
        kubernetes.mount_pvc(task, deployment.store_claim, STORE_MOUNT)
    kubernetes.empty_dir_mount(task, "trimtab-scratch", SCRATCH_MOUNT)
    kubernetes.set_security_context(task, run_as_user=USER_ID, run_as_group=USER_ID, run_as_non_root=True)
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
    refuse_admin_secret(deployment.release, pod.secrets)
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
    task.set_env_variable(ENVIRONMENT_FOLDERS, ":".join(folders))


def _request_resources(task: dsl.PipelineTask, step_name: str, pod: Pod) -> None:
    setters = {
        ("requests", "cpu"): task.set_cpu_request,
        ("requests", "memory"): task.set_memory_request,
        ("limits", "cpu"): task.set_cpu_limit,
        ("limits", "memory"): task.set_memory_limit,
    }
    limits = pod.resources.get("limits", {})
    accelerator = next((name for name in limits if "/" in name), "")
    for kind, amounts in pod.resources.items():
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
