# PIPELINE DEFINITION
# Name: trimtab-train
# Description: Starts the workers, which train every model. Place it after scan-data.
# Inputs:
#    copy_files: bool [Default: True]
#    dataset: system.Dataset
#    file: str [Default: 'pipeline.yaml']
#    plan: system.Artifact
#    project: str
#    retries: int [Default: 2.0]
#    settings: list [Default: []]
# Outputs:
#    candidates: system.Model
#    metrics: system.Metrics
components:
  comp-trimtab-train:
    executorLabel: exec-trimtab-train
    inputDefinitions:
      artifacts:
        dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
        plan:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
      parameters:
        copy_files:
          defaultValue: true
          description: False leaves the files in the store, and the output only names
            them.
          isOptional: true
          parameterType: BOOLEAN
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
        candidates:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
        metrics:
          artifactType:
            schemaTitle: system.Metrics
            schemaVersion: 0.0.1
deploymentSpec:
  executors:
    exec-trimtab-train:
      container:
        args:
        - train
        - --executor-input
        - '{{$}}'
        - --input
        - dataset
        - '{{$.inputs.artifacts[''dataset''].path}}'
        - --input
        - plan
        - '{{$.inputs.artifacts[''plan''].path}}'
        - --output
        - candidates
        - '{{$.outputs.artifacts[''candidates''].path}}'
        - --output
        - metrics
        - '{{$.outputs.artifacts[''metrics''].path}}'
        command:
        - python
        - -m
        - trimtab.runners.kubeflow.task
        image: localhost/trimtab-light:0.3.0
pipelineInfo:
  name: trimtab-train
root:
  dag:
    outputs:
      artifacts:
        candidates:
          artifactSelectors:
          - outputArtifactKey: candidates
            producerSubtask: trimtab-train
        metrics:
          artifactSelectors:
          - outputArtifactKey: metrics
            producerSubtask: trimtab-train
    tasks:
      trimtab-train:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-trimtab-train
        inputs:
          artifacts:
            dataset:
              componentInputArtifact: dataset
            plan:
              componentInputArtifact: plan
          parameters:
            copy_files:
              componentInputParameter: copy_files
            file:
              componentInputParameter: file
            project:
              componentInputParameter: project
            retries:
              componentInputParameter: retries
            settings:
              componentInputParameter: settings
        taskInfo:
          name: trimtab-train
  inputDefinitions:
    artifacts:
      dataset:
        artifactType:
          schemaTitle: system.Dataset
          schemaVersion: 0.0.1
      plan:
        artifactType:
          schemaTitle: system.Artifact
          schemaVersion: 0.0.1
    parameters:
      copy_files:
        defaultValue: true
        description: False leaves the files in the store, and the output only names
          them.
        isOptional: true
        parameterType: BOOLEAN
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
      candidates:
        artifactType:
          schemaTitle: system.Model
          schemaVersion: 0.0.1
      metrics:
        artifactType:
          schemaTitle: system.Metrics
          schemaVersion: 0.0.1
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
