# PIPELINE DEFINITION
# Name: trimtab-scan
# Description: Scans any dataset or model, by its URI.
# Inputs:
#    allow_nulls: bool [Default: False]
#    code: str [Default: '']
#    columns: list [Default: []]
#    data: str [Default: '']
#    job_id: str
#    retries: int [Default: 2.0]
#    target: str
#    trust: bool [Default: False]
# Outputs:
#    metrics: system.Metrics
#    report: system.HTML
components:
  comp-trimtab-scan:
    executorLabel: exec-trimtab-scan
    inputDefinitions:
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
        job_id:
          description: Pass dsl.PIPELINE_JOB_ID_PLACEHOLDER, so that each run scans
            anew.
          parameterType: STRING
        retries:
          defaultValue: 2.0
          description: Further tries after an unexpected failure.
          isOptional: true
          parameterType: NUMBER_INTEGER
        target:
          description: A dataset, a .keras file or an MLflow model, as a path or a
            URI.
          parameterType: STRING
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
    exec-trimtab-scan:
      container:
        args:
        - scan
        - --executor-input
        - '{{$}}'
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
  name: trimtab-scan
root:
  dag:
    outputs:
      artifacts:
        metrics:
          artifactSelectors:
          - outputArtifactKey: metrics
            producerSubtask: trimtab-scan
        report:
          artifactSelectors:
          - outputArtifactKey: report
            producerSubtask: trimtab-scan
    tasks:
      trimtab-scan:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-trimtab-scan
        inputs:
          parameters:
            allow_nulls:
              componentInputParameter: allow_nulls
            code:
              componentInputParameter: code
            columns:
              componentInputParameter: columns
            data:
              componentInputParameter: data
            job_id:
              componentInputParameter: job_id
            retries:
              componentInputParameter: retries
            target:
              componentInputParameter: target
            trust:
              componentInputParameter: trust
        taskInfo:
          name: trimtab-scan
  inputDefinitions:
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
      job_id:
        description: Pass dsl.PIPELINE_JOB_ID_PLACEHOLDER, so that each run scans
          anew.
        parameterType: STRING
      retries:
        defaultValue: 2.0
        description: Further tries after an unexpected failure.
        isOptional: true
        parameterType: NUMBER_INTEGER
      target:
        description: A dataset, a .keras file or an MLflow model, as a path or a URI.
        parameterType: STRING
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
