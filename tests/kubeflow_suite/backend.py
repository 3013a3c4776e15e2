"""Runs a compiled pipeline's own container commands on this machine, in place of Kubeflow's driver and launcher.

It keeps the rules of the real ones that a component can trip over: the run's id and time are filled in only where
they are a task's whole argument; each pod has its own disk, and artifacts reach it as copies through a bucket; a
failed task's outputs are dropped; and a task with caching on reuses an earlier one with equal inputs.
"""

import json
import os
import re
import shutil
import subprocess
import uuid
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from pathlib import Path

import yaml
from google.protobuf import json_format
from kfp.pipeline_spec import pipeline_spec_pb2

ROOT = Path(__file__).parents[2]
IMAGE_BIN = ROOT / ".venv/bin"
IMAGE_ENVIRONMENT = {
    "PATH": f"{IMAGE_BIN}:{os.environ['PATH']}",
    "AWS_EC2_METADATA_DISABLED": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "SPARK_LOCAL_IP": "127.0.0.1",
    **{name: os.environ[name] for name in ("JAVA_HOME", "HOME", "LANG") if name in os.environ},
}


@dataclass
class Task:
    status: int
    log: str
    outputs: dict


@dataclass
class Run:
    id: str
    scheduled_at: str
    tasks: dict[str, Task] = field(default_factory=dict)
    """Those that ran, in order."""

    def statuses(self):
        return {name.removeprefix("trimtab-"): task.status for name, task in self.tasks.items()}

    def logs(self):
        return "\n".join(f"--- {name}\n{task.log}" for name, task in self.tasks.items())


class Backend:
    def __init__(self, folder, objects):
        """`objects` maps the name of each ConfigMap and Secret to its keys and values."""
        self.folder, self.objects, self.cache = folder, objects, {}

    def run(self, compiled, scheduled_at="2026-03-01T03:00:00Z", **parameters):
        self.spec, *platform = yaml.safe_load_all(compiled)
        json_format.ParseDict(self.spec, pipeline_spec_pb2.PipelineSpec())
        self.pods = platform[0]["platforms"]["kubernetes"]["deploymentSpec"]["executors"] if platform else {}
        run, root = Run(str(uuid.uuid4()), scheduled_at), self.spec["root"]
        self._dag(run, root["dag"], {**_defaults(root), **parameters})
        return run

    def path(self, artifact):
        return self.folder / "bucket" / artifact["uri"].removeprefix("minio://")

    def _dag(self, run, dag, given):
        tasks, passed = dag["tasks"], {}
        before = {name: task.get("dependentTasks", []) for name, task in tasks.items()}
        for name in TopologicalSorter(before).static_order():
            task = tasks[name]
            always = task.get("triggerPolicy", {}).get("strategy") == "ALL_UPSTREAM_TASKS_COMPLETED"
            if not always and not all(passed[other] for other in before[name]):
                passed[name] = False
                continue
            component = self.spec["components"][task["componentRef"]["name"]]
            arguments = task.get("inputs", {}).get("parameters", {})
            values = _defaults(component) | {key: _value(run, source, given) for key, source in arguments.items()}
            if "dag" in component:
                passed[name] = self._dag(run, component["dag"], values)
            else:
                run.tasks[name] = self._task(run, name, task, component, values)
                passed[name] = run.tasks[name].status == 0
        return all(passed.values())

    def _task(self, run, name, task, component, values):
        inputs = {}
        for key, source in task.get("inputs", {}).get("artifacts", {}).items():
            source = source["taskOutputArtifact"]
            inputs[key] = run.tasks[source["producerTask"]].outputs[source["outputArtifactKey"]]
        if not task["cachingOptions"].get("enableCache"):
            return self._launch(run, name, component, values, inputs)
        key = json.dumps([component, values, inputs], sort_keys=True)
        if key not in self.cache or self.cache[key].status:
            self.cache[key] = self._launch(run, name, component, values, inputs)
        return self.cache[key]

    def _launch(self, run, name, component, values, inputs):
        disk = self.folder / "pods" / run.id / name
        disk.mkdir(parents=True)
        outputs = {
            key: {"type": output["artifactType"], "uri": f"minio://{run.id}/{name}/{key}"}
            for key, output in component.get("outputDefinitions", {}).get("artifacts", {}).items()
        }
        answer = disk / "kfp_outputs/output_metadata.json"
        request = {
            "inputs": {"parameterValues": values, "artifacts": _lists(inputs)},
            "outputs": {"artifacts": _lists(outputs), "outputFile": str(answer)},
        }
        filled = {"{{$}}": json_format.MessageToJson(json_format.ParseDict(request, pipeline_spec_pb2.ExecutorInput()))}
        for side, artifacts in (("inputs", inputs), ("outputs", outputs)):
            (disk / side).mkdir()
            filled |= {f"{{{{$.{side}.artifacts['{key}'].path}}}}": str(disk / side / key) for key in artifacts}
        for key, artifact in inputs.items():
            _copy(self.path(artifact), disk / "inputs" / key)

        label = component["executorLabel"]
        container = self.spec["deploymentSpec"]["executors"][label]["container"]
        command = [
            re.sub(r"\{\{\$.*?\}\}", lambda found: filled[found[0]], word)
            for word in [*container["command"], *container.get("args", [])]
        ]
        environment = IMAGE_ENVIRONMENT | self._environment(container, self.pods.get(label, {}), disk)
        done = subprocess.run(
            command, cwd=disk, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=900
        )
        if done.returncode:
            return Task(done.returncode, done.stdout, {})
        if answer.exists():
            said = json_format.MessageToDict(json_format.Parse(answer.read_text(), pipeline_spec_pb2.ExecutorOutput()))
            for key, listed in said["artifacts"].items():
                outputs[key] |= listed["artifacts"][0]
        for key, artifact in outputs.items():
            _copy(disk / "outputs" / key, self.path(artifact))
        return Task(0, done.stdout, outputs)

    def _environment(self, container, pod, disk):
        """Writes the pod's ConfigMaps and Secrets below `disk`, laid out as the kubelet does, and points there."""
        variables = {variable["name"]: variable["value"] for variable in container.get("env", [])}
        moved = {}
        for volume in [*pod.get("configMapAsVolume", []), *pod.get("secretAsVolume", [])]:
            folder = moved[volume["mountPath"]] = disk / volume["mountPath"].lstrip("/")
            (folder / "..data").mkdir(parents=True)
            for key, value in self.objects[volume.get("configMapName") or volume["secretName"]].items():
                (folder / "..data" / key).write_text(str(value))
                (folder / key).symlink_to(f"..data/{key}")
        return {name: ":".join(str(moved.get(p, p)) for p in value.split(":")) for name, value in variables.items()}


def _defaults(component):
    parameters = component.get("inputDefinitions", {}).get("parameters", {})
    return {name: parameter["defaultValue"] for name, parameter in parameters.items() if "defaultValue" in parameter}


def _value(run, source, given):
    if "componentInputParameter" in source:
        return given[source["componentInputParameter"]]
    constant = source["runtimeValue"]["constant"]
    known = {"{{$.pipeline_job_uuid}}": run.id, "{{$.pipeline_job_schedule_time_utc}}": run.scheduled_at}
    return known.get(constant, constant) if isinstance(constant, str) else constant


def _lists(artifacts):
    return {name: {"artifacts": [artifact]} for name, artifact in artifacts.items()}


def _copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, symlinks=True)
    else:
        shutil.copy(source, target)
