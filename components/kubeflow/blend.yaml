# PIPELINE DEFINITION
# Name: trimtab-blend
# Description: Averages weights across models, and writes the best candidate as an MLflow model.
# Inputs:
#    candidates: system.Model
#    file: str [Default: 'pipeline.yaml']
#    project: str
#    retries: int [Default: 2.0]
#    settings: list [Default: []]
# Outputs:
#    metrics: system.Metrics
#    model: system.Model
components:
  comp-trimtab-blend:
    executorLabel: exec-trimtab-blend
    inputDefinitions:
      artifacts:
        candidates:
          artifactType:
            schemaTitle: system.Model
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
        model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
deploymentSpec:
  executors:
    exec-trimtab-blend:
      container:
        args:
        - blend
        - --executor-input
        - '{{$}}'
        - --input
        - candidates
        - '{{$.inputs.artifacts[''candidates''].path}}'
        - --output
        - model
        - '{{$.outputs.artifacts[''model''].path}}'
        - --output
        - metrics
        - '{{$.outputs.artifacts[''metrics''].path}}'
        command:
        - python
        - -m
        - trimtab.runners.kubeflow.task
        image: localhost/trimtab-tensorflow:0.3.0
pipelineInfo:
  name: trimtab-blend
root:
  dag:
    outputs:
      artifacts:
        metrics:
          artifactSelectors:
          - outputArtifactKey: metrics
            producerSubtask: trimtab-blend
        model:
          artifactSelectors:
          - outputArtifactKey: model
            producerSubtask: trimtab-blend
    tasks:
      trimtab-blend:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-trimtab-blend
        inputs:
          artifacts:
            candidates:
              componentInputArtifact: candidates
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
          name: trimtab-blend
  inputDefinitions:
    artifacts:
      candidates:
        artifactType:
          schemaTitle: system.Model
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
      model:
        artifactType:
          schemaTitle: system.Model
          schemaVersion: 0.0.1
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
