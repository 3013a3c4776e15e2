"""`older_server.py FOLDER < YAML`: parses a compiled pipeline, refusing unknown fields, with the protos in FOLDER."""

import sys
from importlib import import_module
from types import ModuleType

import yaml
from google.protobuf.json_format import ParseDict

for name in ("kfp", "kfp.pipeline_spec", "kfp.kubernetes"):  # In place of the SDK that is installed.
    sys.modules[name] = ModuleType(name)
    sys.modules[name].__path__ = [f"{sys.argv[1]}/{name.replace('.', '/')}"]
pipelines = import_module("kfp.pipeline_spec.pipeline_spec_pb2")
pods = import_module("kfp.kubernetes.kubernetes_executor_config_pb2")
spec, platform = yaml.safe_load_all(sys.stdin)
ParseDict(spec, pipelines.PipelineSpec())
ParseDict(spec["deploymentSpec"], pipelines.PipelineDeploymentConfig())
ParseDict(platform, pipelines.PlatformSpec())
for executor in platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"].values():
    ParseDict(executor, pods.KubernetesExecutorConfig())
