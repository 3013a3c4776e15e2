# PIPELINE DEFINITION
# Name: trimtab-scan-data
# Description: Rejects NaN, infinity, nulls and labels out of range.
# Inputs:
#    dataset: system.Dataset
#    file: str [Default: 'pipeline.yaml']
#    plan: system.Artifact
#    project: str
#    retries: int [Default: 2.0]
#    settings: list [Default: []]
# Outputs:
#    metrics: system.Metrics
#    report: system.HTML
components:
  comp-trimtab-scan-data:
    executorLabel: exec-trimtab-scan-data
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
    exec-trimtab-scan-data:
      container:
        args:
        - scan-data
        - --executor-input
        - '{{$}}'
        - --input
        - dataset
        - '{{$.inputs.artifacts[''dataset''].path}}'
        - --input
        - plan
        - '{{$.inputs.artifacts[''plan''].path}}'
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
        image: localhost/trimtab-light:0.3.0
pipelineInfo:
  name: trimtab-scan-data
root:
  dag:
    outputs:
      artifacts:
        metrics:
          artifactSelectors:
          - outputArtifactKey: metrics
            producerSubtask: trimtab-scan-data
        report:
          artifactSelectors:
          - outputArtifactKey: report
            producerSubtask: trimtab-scan-data
    tasks:
      trimtab-scan-data:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-trimtab-scan-data
        inputs:
          artifacts:
            dataset:
              componentInputArtifact: dataset
            plan:
              componentInputArtifact: plan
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
          name: trimtab-scan-data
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
