# PIPELINE DEFINITION
# Name: trimtab-publish
# Description: Closes the MLflow run, registers the model if the run passed, and exits with the run's status.
# Inputs:
#    as_of: str [Default: '']
#    file: str [Default: 'pipeline.yaml']
#    job_id: str
#    project: str
#    retries: int [Default: 2.0]
#    run_id: str [Default: '']
#    scheduled_at: str [Default: '']
#    settings: list [Default: []]
#    store: str [Default: '']
# Outputs:
#    metrics: system.Metrics
#    registered: system.Model
#    report: system.HTML
components:
  comp-trimtab-publish:
    executorLabel: exec-trimtab-publish
    inputDefinitions:
      parameters:
        as_of:
          defaultValue: ''
          description: 'The run''s time, in ISO 8601. Default: the scheduled time.'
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
        metrics:
          artifactType:
            schemaTitle: system.Metrics
            schemaVersion: 0.0.1
        registered:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
        report:
          artifactType:
            schemaTitle: system.HTML
            schemaVersion: 0.0.1
deploymentSpec:
  executors:
    exec-trimtab-publish:
      container:
        args:
        - publish
        - --executor-input
        - '{{$}}'
        - --output
        - registered
        - '{{$.outputs.artifacts[''registered''].path}}'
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
  name: trimtab-publish
root:
  dag:
    outputs:
      artifacts:
        metrics:
          artifactSelectors:
          - outputArtifactKey: metrics
            producerSubtask: trimtab-publish
        registered:
          artifactSelectors:
          - outputArtifactKey: registered
            producerSubtask: trimtab-publish
        report:
          artifactSelectors:
          - outputArtifactKey: report
            producerSubtask: trimtab-publish
    tasks:
      trimtab-publish:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-trimtab-publish
        inputs:
          parameters:
            as_of:
              componentInputParameter: as_of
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
          name: trimtab-publish
  inputDefinitions:
    parameters:
      as_of:
        defaultValue: ''
        description: 'The run''s time, in ISO 8601. Default: the scheduled time.'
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
      metrics:
        artifactType:
          schemaTitle: system.Metrics
          schemaVersion: 0.0.1
      registered:
        artifactType:
          schemaTitle: system.Model
          schemaVersion: 0.0.1
      report:
        artifactType:
          schemaTitle: system.HTML
          schemaVersion: 0.0.1
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
