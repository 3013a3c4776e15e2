# PIPELINE DEFINITION
# Name: trimtab-scan-artifact
# Description: Scans any task's dataset or model.
# Inputs:
#    allow_nulls: bool [Default: False]
#    code: str [Default: '']
#    columns: list [Default: []]
#    data: str [Default: '']
#    retries: int [Default: 2.0]
#    target: system.Artifact
#    trust: bool [Default: False]
# Outputs:
#    metrics: system.Metrics
#    report: system.HTML
components:
  comp-trimtab-scan-artifact:
    executorLabel: exec-trimtab-scan-artifact
    inputDefinitions:
      artifacts:
        target:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
      parameters:
        allow_nulls:
          defaultValue: false
          description: Counts a dataset's nulls, and passes.
          isOptional: true
          parameterType: BOOLEAN
        code:
          defaultValue: ''
          description: A Python file, in the image or on a volume, with a model's
            custom objects.
          isOptional: true
          parameterType: STRING
        columns:
          defaultValue: []
          description: Only these columns of the dataset, or of `data`.
          isOptional: true
          parameterType: LIST
        data:
          defaultValue: ''
          description: 'Rows for a model. Default: made-up ones.'
          isOptional: true
          parameterType: STRING
        retries:
          defaultValue: 2.0
          description: Further tries after an unexpected failure.
          isOptional: true
          parameterType: NUMBER_INTEGER
        trust:
          defaultValue: false
          description: Runs the code stored in a model's Lambda layers.
          isOptional: true
          parameterType: BOOLEAN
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
    exec-trimtab-scan-artifact:
      container:
        args:
        - scan-artifact
        - --executor-input
        - '{{$}}'
        - --input
        - target
        - '{{$.inputs.artifacts[''target''].path}}'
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
  name: trimtab-scan-artifact
root:
  dag:
    outputs:
      artifacts:
        metrics:
          artifactSelectors:
          - outputArtifactKey: metrics
            producerSubtask: trimtab-scan-artifact
        report:
          artifactSelectors:
          - outputArtifactKey: report
            producerSubtask: trimtab-scan-artifact
    tasks:
      trimtab-scan-artifact:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-trimtab-scan-artifact
        inputs:
          artifacts:
            target:
              componentInputArtifact: target
          parameters:
            allow_nulls:
              componentInputParameter: allow_nulls
            code:
              componentInputParameter: code
            columns:
              componentInputParameter: columns
            data:
              componentInputParameter: data
            retries:
              componentInputParameter: retries
            trust:
              componentInputParameter: trust
        taskInfo:
          name: trimtab-scan-artifact
  inputDefinitions:
    artifacts:
      target:
        artifactType:
          schemaTitle: system.Artifact
          schemaVersion: 0.0.1
    parameters:
      allow_nulls:
        defaultValue: false
        description: Counts a dataset's nulls, and passes.
        isOptional: true
        parameterType: BOOLEAN
      code:
        defaultValue: ''
        description: A Python file, in the image or on a volume, with a model's custom
          objects.
        isOptional: true
        parameterType: STRING
      columns:
        defaultValue: []
        description: Only these columns of the dataset, or of `data`.
        isOptional: true
        parameterType: LIST
      data:
        defaultValue: ''
        description: 'Rows for a model. Default: made-up ones.'
        isOptional: true
        parameterType: STRING
      retries:
        defaultValue: 2.0
        description: Further tries after an unexpected failure.
        isOptional: true
        parameterType: NUMBER_INTEGER
      trust:
        defaultValue: false
        description: Runs the code stored in a model's Lambda layers.
        isOptional: true
        parameterType: BOOLEAN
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
