# PIPELINE DEFINITION
# Name: trimtab-shard
# Description: Cuts the training split into shards that differ by at most one row.
# Inputs:
#    dataset: system.Dataset
#    file: str [Default: 'pipeline.yaml']
#    project: str
#    retries: int [Default: 2.0]
#    settings: list [Default: []]
# Outputs:
#    metrics: system.Metrics
#    plan: system.Artifact
components:
  comp-trimtab-shard:
    executorLabel: exec-trimtab-shard
    inputDefinitions:
      artifacts:
        dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
      parameters:
        file:
          defaultValue: pipeline.yaml
          description: The pipeline file's name inside `project`.
          isOptional: true
          parameterType: STRING
        project:
          description: The pipeline file and its builders' code, from `trimtab pack
            FILE`.
          parameterType: STRING
        retries:
          defaultValue: 2.0
          description: Further tries after an unexpected failure.
          isOptional: true
          parameterType: NUMBER_INTEGER
        settings:
          defaultValue: []
          description: KEY=VALUE overrides, as for --set. The same for every step.
          isOptional: true
          parameterType: LIST
    outputDefinitions:
      artifacts:
        metrics:
          artifactType:
            schemaTitle: system.Metrics
            schemaVersion: 0.0.1
        plan:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
deploymentSpec:
  executors:
    exec-trimtab-shard:
      container:
        args:
        - shard
        - --executor-input
        - '{{$}}'
        - --input
        - dataset
        - '{{$.inputs.artifacts[''dataset''].path}}'
        - --output
        - plan
        - '{{$.outputs.artifacts[''plan''].path}}'
        - --output
        - metrics
        - '{{$.outputs.artifacts[''metrics''].path}}'
        command:
        - python
        - -m
        - trimtab.runners.kubeflow.task
        image: localhost/trimtab-light:0.3.0
pipelineInfo:
  name: trimtab-shard
root:
  dag:
    outputs:
      artifacts:
        metrics:
          artifactSelectors:
          - outputArtifactKey: metrics
            producerSubtask: trimtab-shard
        plan:
          artifactSelectors:
          - outputArtifactKey: plan
            producerSubtask: trimtab-shard
    tasks:
      trimtab-shard:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-trimtab-shard
        inputs:
          artifacts:
            dataset:
              componentInputArtifact: dataset
          parameters:
            file:
              componentInputParameter: file
            project:
              componentInputParameter: project
            retries:
              componentInputParameter: retries
            settings:
              componentInputParameter: settings
        taskInfo:
          name: trimtab-shard
  inputDefinitions:
    artifacts:
      dataset:
        artifactType:
          schemaTitle: system.Dataset
          schemaVersion: 0.0.1
    parameters:
      file:
        defaultValue: pipeline.yaml
        description: The pipeline file's name inside `project`.
        isOptional: true
        parameterType: STRING
      project:
        description: The pipeline file and its builders' code, from `trimtab pack
          FILE`.
        parameterType: STRING
      retries:
        defaultValue: 2.0
        description: Further tries after an unexpected failure.
        isOptional: true
        parameterType: NUMBER_INTEGER
      settings:
        defaultValue: []
        description: KEY=VALUE overrides, as for --set. The same for every step.
        isOptional: true
        parameterType: LIST
  outputDefinitions:
    artifacts:
      metrics:
        artifactType:
          schemaTitle: system.Metrics
          schemaVersion: 0.0.1
      plan:
        artifactType:
          schemaTitle: system.Artifact
          schemaVersion: 0.0.1
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
