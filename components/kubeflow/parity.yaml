# PIPELINE DEFINITION
# Name: trimtab-parity
# Description: Compares the model with one that is trained in memory.
# Inputs:
#    file: str [Default: 'pipeline.yaml']
#    model: system.Model
#    project: str
#    retries: int [Default: 2.0]
#    settings: list [Default: []]
# Outputs:
#    metrics: system.Metrics
#    report: system.HTML
components:
  comp-trimtab-parity:
    executorLabel: exec-trimtab-parity
    inputDefinitions:
      artifacts:
        model:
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
        report:
          artifactType:
            schemaTitle: system.HTML
            schemaVersion: 0.0.1
deploymentSpec:
  executors:
    exec-trimtab-parity:
      container:
        args:
        - parity
        - --executor-input
        - '{{$}}'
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
  name: trimtab-parity
root:
  dag:
    outputs:
      artifacts:
        metrics:
          artifactSelectors:
          - outputArtifactKey: metrics
            producerSubtask: trimtab-parity
        report:
          artifactSelectors:
          - outputArtifactKey: report
            producerSubtask: trimtab-parity
    tasks:
      trimtab-parity:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-trimtab-parity
        inputs:
          artifacts:
            model:
              componentInputArtifact: model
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
          name: trimtab-parity
  inputDefinitions:
    artifacts:
      model:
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
      report:
        artifactType:
          schemaTitle: system.HTML
          schemaVersion: 0.0.1
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
