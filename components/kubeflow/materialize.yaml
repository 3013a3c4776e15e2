# PIPELINE DEFINITION
# Name: trimtab-materialize
# Description: Reads the source with Spark, and writes train, validation and test as Petastorm datasets.
# Inputs:
#    as_of: str [Default: '']
#    copy_files: bool [Default: True]
#    data: str [Default: '']
#    file: str [Default: 'pipeline.yaml']
#    job_id: str
#    project: str
#    retries: int [Default: 2.0]
#    run_id: str [Default: '']
#    scheduled_at: str [Default: '']
#    settings: list [Default: []]
#    store: str [Default: '']
# Outputs:
#    dataset: system.Dataset
#    metrics: system.Metrics
components:
  comp-trimtab-materialize:
    executorLabel: exec-trimtab-materialize
    inputDefinitions:
      parameters:
        as_of:
          defaultValue: ''
          description: 'The run''s time, in ISO 8601. Default: the scheduled time.'
          isOptional: true
          parameterType: STRING
        copy_files:
          defaultValue: true
          description: False leaves the files in the store, and the output only names
            them.
          isOptional: true
          parameterType: BOOLEAN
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
        job_id:
          description: Pass dsl.PIPELINE_JOB_ID_PLACEHOLDER, so that each run reads
            the source anew.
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
        run_id:
          defaultValue: ''
          description: 'An earlier run to resume. Default: Kubeflow''s id for this
            run.'
          isOptional: true
          parameterType: STRING
        scheduled_at:
          defaultValue: ''
          description: Pass dsl.PIPELINE_JOB_SCHEDULE_TIME_UTC_PLACEHOLDER.
          isOptional: true
          parameterType: STRING
        settings:
          defaultValue: []
          description: KEY=VALUE overrides, as for --set. The same for every step.
          isOptional: true
          parameterType: LIST
        store:
          defaultValue: ''
          description: 'Where runs are kept. Default: TRIMTAB_STORE.'
          isOptional: true
          parameterType: STRING
    outputDefinitions:
      artifacts:
        dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
        metrics:
          artifactType:
            schemaTitle: system.Metrics
            schemaVersion: 0.0.1
deploymentSpec:
  executors:
    exec-trimtab-materialize:
      container:
        args:
        - materialize
        - --executor-input
        - '{{$}}'
        - --output
        - dataset
        - '{{$.outputs.artifacts[''dataset''].path}}'
        - --output
        - metrics
        - '{{$.outputs.artifacts[''metrics''].path}}'
        command:
        - python
        - -m
        - trimtab.runners.kubeflow.task
        image: localhost/trimtab-spark:0.3.0
pipelineInfo:
  name: trimtab-materialize
root:
  dag:
    outputs:
      artifacts:
        dataset:
          artifactSelectors:
          - outputArtifactKey: dataset
            producerSubtask: trimtab-materialize
        metrics:
          artifactSelectors:
          - outputArtifactKey: metrics
            producerSubtask: trimtab-materialize
    tasks:
      trimtab-materialize:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-trimtab-materialize
        inputs:
          parameters:
            as_of:
              componentInputParameter: as_of
            copy_files:
              componentInputParameter: copy_files
            data:
              componentInputParameter: data
            file:
              componentInputParameter: file
            job_id:
              componentInputParameter: job_id
            project:
              componentInputParameter: project
            retries:
              componentInputParameter: retries
            run_id:
              componentInputParameter: run_id
            scheduled_at:
              componentInputParameter: scheduled_at
            settings:
              componentInputParameter: settings
            store:
              componentInputParameter: store
        taskInfo:
          name: trimtab-materialize
  inputDefinitions:
    parameters:
      as_of:
        defaultValue: ''
        description: 'The run''s time, in ISO 8601. Default: the scheduled time.'
        isOptional: true
        parameterType: STRING
      copy_files:
        defaultValue: true
        description: False leaves the files in the store, and the output only names
          them.
        isOptional: true
        parameterType: BOOLEAN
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
      job_id:
        description: Pass dsl.PIPELINE_JOB_ID_PLACEHOLDER, so that each run reads
          the source anew.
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
      run_id:
        defaultValue: ''
        description: 'An earlier run to resume. Default: Kubeflow''s id for this run.'
        isOptional: true
        parameterType: STRING
      scheduled_at:
        defaultValue: ''
        description: Pass dsl.PIPELINE_JOB_SCHEDULE_TIME_UTC_PLACEHOLDER.
        isOptional: true
        parameterType: STRING
      settings:
        defaultValue: []
        description: KEY=VALUE overrides, as for --set. The same for every step.
        isOptional: true
        parameterType: LIST
      store:
        defaultValue: ''
        description: 'Where runs are kept. Default: TRIMTAB_STORE.'
        isOptional: true
        parameterType: STRING
  outputDefinitions:
    artifacts:
      dataset:
        artifactType:
          schemaTitle: system.Dataset
          schemaVersion: 0.0.1
      metrics:
        artifactType:
          schemaTitle: system.Metrics
          schemaVersion: 0.0.1
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
