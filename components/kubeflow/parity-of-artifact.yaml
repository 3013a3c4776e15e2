# PIPELINE DEFINITION
# Name: trimtab-parity-of-artifact
# Description: Judges any task's model against training in memory.
# Inputs:
#    against: str [Default: '']
#    data: str [Default: '']
#    dataset: system.Dataset
#    file: str [Default: 'pipeline.yaml']
#    model: system.Artifact
#    project: str
#    retries: int [Default: 2.0]
#    settings: list [Default: []]
# Outputs:
#    metrics: system.Metrics
#    report: system.HTML
components:
  comp-trimtab-parity-of-artifact:
    executorLabel: exec-trimtab-parity-of-artifact
    inputDefinitions:
      artifacts:
        dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
        model:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
      parameters:
        against:
          defaultValue: ''
          description: 'The pipeline''s model to train in memory. Default: its first.'
          isOptional: true
          parameterType: STRING
        data:
          defaultValue: ''
          description: 'Where relative source paths start. Default: TRIMTAB_DATA.'
          isOptional: true
          parameterType: STRING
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
        report:
          artifactType:
            schemaTitle: system.HTML
            schemaVersion: 0.0.1
deploymentSpec:
  executors:
    exec-trimtab-parity-of-artifact:
      container:
        args:
        - parity-of-artifact
        - --executor-input
        - '{{$}}'
        - --input
        - dataset
        - '{{$.inputs.artifacts[''dataset''].path}}'
        - --input
        - model
        - '{{$.inputs.artifacts[''model''].path}}'
        - --output
        - metrics
        - '{{$.outputs.artifacts[''metrics''].path}}'
        - --output
        - report
        - '{{$.outputs.artifacts[''report''].path}}'
        command:
        - python
        - -m
        - trimtab.runners.kubeflow.task
        image: localhost/trimtab-tensorflow:0.3.0
pipelineInfo:
  name: trimtab-parity-of-artifact
root:
  dag:
    outputs:
      artifacts:
        metrics:
          artifactSelectors:
          - outputArtifactKey: metrics
            producerSubtask: trimtab-parity-of-artifact
        report:
          artifactSelectors:
          - outputArtifactKey: report
            producerSubtask: trimtab-parity-of-artifact
    tasks:
      trimtab-parity-of-artifact:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-trimtab-parity-of-artifact
        inputs:
          artifacts:
            dataset:
              componentInputArtifact: dataset
            model:
              componentInputArtifact: model
          parameters:
            against:
              componentInputParameter: against
            data:
              componentInputParameter: data
            file:
              componentInputParameter: file
            project:
              componentInputParameter: project
            retries:
              componentInputParameter: retries
            settings:
              componentInputParameter: settings
        taskInfo:
          name: trimtab-parity-of-artifact
  inputDefinitions:
    artifacts:
      dataset:
        artifactType:
          schemaTitle: system.Dataset
          schemaVersion: 0.0.1
      model:
        artifactType:
          schemaTitle: system.Artifact
          schemaVersion: 0.0.1
    parameters:
      against:
        defaultValue: ''
        description: 'The pipeline''s model to train in memory. Default: its first.'
        isOptional: true
        parameterType: STRING
      data:
        defaultValue: ''
        description: 'Where relative source paths start. Default: TRIMTAB_DATA.'
        isOptional: true
        parameterType: STRING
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
      report:
        artifactType:
          schemaTitle: system.HTML
          schemaVersion: 0.0.1
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
