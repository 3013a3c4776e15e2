# PIPELINE DEFINITION
# Name: churn
# Description: From a Spark table to a validated Keras model in MLflow.
# Inputs:
#    as_of: str [Default: '']
#    project: str [Default: 'H4sIAAAAAAACA11UyW7bMBT8lQf1IgOqmibNxUBaBF0uRW8BejANhxafLCLcQFJ21CD_3sfFaVIblkRxODNv81OjrUAVerc0a2hY_t7CfpZKoAc7wmJnup_MGmSEA8YA1iBI4-YIo_WAfJhgRB5njx1wI8AjPZsAHAarnVQoIIv0hZ0ZZkZvNcTFSXMAqZ31EW7Nknbq6gE9DxWXn88wxRf0ISGZETgWp222E9Yg5BA3IfquHOp_pusdmmD9tgM7xwKTJnZ0Ge3rE2SAMLORFQE3cHW5gvefK9evFMOaGaBPkH8wECBxbFhztAPfz4r7ZZd3WLMtOMd9TLhNWaZPCaD_oXiMaNpVW19813sUghLSZoqN4RrJz6dVG7P_FcgR0ksSrfpUN4S6-08gFSXhurqV8CU_vYyoQ1ux1eIkhUBDHquPb3QI25wGKucQ5ZFHac0Naw6oZta8GP5qzcBJgn4URY50ValzuYnyVeJqibq3MrUi_wkFO0bNH5NWcfeGt69d1RZ266LUlA7ivBVctxf9xcX1qgOiIU8Bd8nkwXo5cLUbvA0BTfTWLURfWEu_FnJmmg4aJx0qabBfuFZpLt7B70lSnw9ziFaTFpykUqCQH_EL3E0I3p6o4z2C5gJhdmtwNjXRfaD5GfAeeHwZpZ6ZVKA1DBMJM1MgubUcjxM1JY_8w4tWP4QjM4rvqf1IcozMRB4e6LjiIciRIkuJYwYfBzUL4t2cz-6k2KZJKUOeFd5D0dbKlfDzBL1aU9a4phF4qqOwubrcPpetg5eEfKKwvaFO3XlKLQFSyq86oNvHgjxrUKxvNc7_Nev8IjmLnkuTjaGzw0R612lxsp7KS6tLqsjzX0hYkNemBAAA']
#    run_id: str [Default: '']
#    settings: list [Default: []]
components:
  comp-exit-handler-1:
    dag:
      tasks:
        trimtab-blend:
          cachingOptions: {}
          componentRef:
            name: comp-trimtab-blend
          dependentTasks:
          - trimtab-train
          inputs:
            artifacts:
              candidates:
                taskOutputArtifact:
                  outputArtifactKey: candidates
                  producerTask: trimtab-train
            parameters:
              file:
                runtimeValue:
                  constant: pipeline.yaml
              project:
                componentInputParameter: pipelinechannel--project
              settings:
                componentInputParameter: pipelinechannel--settings
          taskInfo:
            name: trimtab-blend
        trimtab-compare:
          cachingOptions: {}
          componentRef:
            name: comp-trimtab-compare
          dependentTasks:
          - trimtab-blend
          inputs:
            artifacts:
              model:
                taskOutputArtifact:
                  outputArtifactKey: model
                  producerTask: trimtab-blend
            parameters:
              file:
                runtimeValue:
                  constant: pipeline.yaml
              project:
                componentInputParameter: pipelinechannel--project
              settings:
                componentInputParameter: pipelinechannel--settings
          taskInfo:
            name: trimtab-compare
        trimtab-materialize:
          cachingOptions: {}
          componentRef:
            name: comp-trimtab-materialize
          inputs:
            parameters:
              as_of:
                componentInputParameter: pipelinechannel--as_of
              copy_files:
                runtimeValue:
                  constant: false
              file:
                runtimeValue:
                  constant: pipeline.yaml
              job_id:
                runtimeValue:
                  constant: '{{$.pipeline_job_uuid}}'
              project:
                componentInputParameter: pipelinechannel--project
              run_id:
                componentInputParameter: pipelinechannel--run_id
              scheduled_at:
                runtimeValue:
                  constant: '{{$.pipeline_job_schedule_time_utc}}'
              settings:
                componentInputParameter: pipelinechannel--settings
          taskInfo:
            name: trimtab-materialize
        trimtab-parity:
          cachingOptions: {}
          componentRef:
            name: comp-trimtab-parity
          dependentTasks:
          - trimtab-blend
          inputs:
            artifacts:
              model:
                taskOutputArtifact:
                  outputArtifactKey: model
                  producerTask: trimtab-blend
            parameters:
              file:
                runtimeValue:
                  constant: pipeline.yaml
              project:
                componentInputParameter: pipelinechannel--project
              settings:
                componentInputParameter: pipelinechannel--settings
          taskInfo:
            name: trimtab-parity
        trimtab-publish-2:
          cachingOptions: {}
          componentRef:
            name: comp-trimtab-publish-2
          dependentTasks:
          - trimtab-compare
          - trimtab-parity
          - trimtab-scan-model
          inputs:
            parameters:
              as_of:
                componentInputParameter: pipelinechannel--as_of
              file:
                runtimeValue:
                  constant: pipeline.yaml
              job_id:
                runtimeValue:
                  constant: '{{$.pipeline_job_uuid}}'
              project:
                componentInputParameter: pipelinechannel--project
              run_id:
                componentInputParameter: pipelinechannel--run_id
              scheduled_at:
                runtimeValue:
                  constant: '{{$.pipeline_job_schedule_time_utc}}'
              settings:
                componentInputParameter: pipelinechannel--settings
          taskInfo:
            name: trimtab-publish-2
        trimtab-scan-data:
          cachingOptions: {}
          componentRef:
            name: comp-trimtab-scan-data
          dependentTasks:
          - trimtab-materialize
          - trimtab-shard
          inputs:
            artifacts:
              dataset:
                taskOutputArtifact:
                  outputArtifactKey: dataset
                  producerTask: trimtab-materialize
              plan:
                taskOutputArtifact:
                  outputArtifactKey: plan
                  producerTask: trimtab-shard
            parameters:
              file:
                runtimeValue:
                  constant: pipeline.yaml
              project:
                componentInputParameter: pipelinechannel--project
              settings:
                componentInputParameter: pipelinechannel--settings
          taskInfo:
            name: trimtab-scan-data
        trimtab-scan-model:
          cachingOptions: {}
          componentRef:
            name: comp-trimtab-scan-model
          dependentTasks:
          - trimtab-blend
          inputs:
            artifacts:
              model:
                taskOutputArtifact:
                  outputArtifactKey: model
                  producerTask: trimtab-blend
            parameters:
              file:
                runtimeValue:
                  constant: pipeline.yaml
              project:
                componentInputParameter: pipelinechannel--project
              settings:
                componentInputParameter: pipelinechannel--settings
          taskInfo:
            name: trimtab-scan-model
        trimtab-shard:
          cachingOptions: {}
          componentRef:
            name: comp-trimtab-shard
          dependentTasks:
          - trimtab-materialize
          inputs:
            artifacts:
              dataset:
                taskOutputArtifact:
                  outputArtifactKey: dataset
                  producerTask: trimtab-materialize
            parameters:
              file:
                runtimeValue:
                  constant: pipeline.yaml
              project:
                componentInputParameter: pipelinechannel--project
              settings:
                componentInputParameter: pipelinechannel--settings
          taskInfo:
            name: trimtab-shard
        trimtab-train:
          cachingOptions: {}
          componentRef:
            name: comp-trimtab-train
          dependentTasks:
          - trimtab-materialize
          - trimtab-scan-data
          - trimtab-shard
          inputs:
            artifacts:
              dataset:
                taskOutputArtifact:
                  outputArtifactKey: dataset
                  producerTask: trimtab-materialize
              plan:
                taskOutputArtifact:
                  outputArtifactKey: plan
                  producerTask: trimtab-shard
            parameters:
              copy_files:
                runtimeValue:
                  constant: false
              file:
                runtimeValue:
                  constant: pipeline.yaml
              project:
                componentInputParameter: pipelinechannel--project
              settings:
                componentInputParameter: pipelinechannel--settings
          taskInfo:
            name: trimtab-train
    inputDefinitions:
      parameters:
        pipelinechannel--as_of:
          parameterType: STRING
        pipelinechannel--project:
          parameterType: STRING
        pipelinechannel--run_id:
          parameterType: STRING
        pipelinechannel--settings:
          parameterType: LIST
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
  comp-trimtab-compare:
    executorLabel: exec-trimtab-compare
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
  comp-trimtab-publish-2:
    executorLabel: exec-trimtab-publish-2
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
  comp-trimtab-scan-model:
    executorLabel: exec-trimtab-scan-model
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
        env:
        - name: TRIMTAB_ENVIRONMENT_FOLDERS
          value: /etc/trimtab/config:/etc/trimtab/secrets/trimtab-credentials
        image: localhost/trimtab-tensorflow:0.3.0
        resources:
          cpuRequest: 0.1
          memoryRequest: 0.536870912
          resourceCpuRequest: 100m
          resourceMemoryRequest: 512Mi
    exec-trimtab-compare:
      container:
        args:
        - compare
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
        env:
        - name: TRIMTAB_ENVIRONMENT_FOLDERS
          value: /etc/trimtab/config:/etc/trimtab/secrets/trimtab-credentials
        image: localhost/trimtab-tensorflow:0.3.0
        resources:
          cpuRequest: 0.1
          memoryRequest: 0.536870912
          resourceCpuRequest: 100m
          resourceMemoryRequest: 512Mi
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
        env:
        - name: TRIMTAB_ENVIRONMENT_FOLDERS
          value: /etc/trimtab/config:/etc/trimtab/secrets/trimtab-credentials
        image: localhost/trimtab-spark:0.3.0
        resources:
          cpuRequest: 0.1
          memoryRequest: 0.536870912
          resourceCpuRequest: 100m
          resourceMemoryRequest: 512Mi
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
        env:
        - name: TRIMTAB_ENVIRONMENT_FOLDERS
          value: /etc/trimtab/config:/etc/trimtab/secrets/trimtab-credentials
        image: localhost/trimtab-tensorflow:0.3.0
        resources:
          cpuRequest: 0.1
          memoryRequest: 0.536870912
          resourceCpuRequest: 100m
          resourceMemoryRequest: 512Mi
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
        env:
        - name: TRIMTAB_ENVIRONMENT_FOLDERS
          value: /etc/trimtab/config:/etc/trimtab/secrets/trimtab-credentials
        image: localhost/trimtab-light:0.3.0
        resources:
          cpuRequest: 0.1
          memoryRequest: 0.536870912
          resourceCpuRequest: 100m
          resourceMemoryRequest: 512Mi
    exec-trimtab-publish-2:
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
        env:
        - name: TRIMTAB_ENVIRONMENT_FOLDERS
          value: /etc/trimtab/config:/etc/trimtab/secrets/trimtab-credentials
        image: localhost/trimtab-light:0.3.0
        resources:
          cpuRequest: 0.1
          memoryRequest: 0.536870912
          resourceCpuRequest: 100m
          resourceMemoryRequest: 512Mi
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
        env:
        - name: TRIMTAB_ENVIRONMENT_FOLDERS
          value: /etc/trimtab/config:/etc/trimtab/secrets/trimtab-credentials
        image: localhost/trimtab-light:0.3.0
        resources:
          cpuRequest: 0.1
          memoryRequest: 0.536870912
          resourceCpuRequest: 100m
          resourceMemoryRequest: 512Mi
    exec-trimtab-scan-model:
      container:
        args:
        - scan-model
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
        env:
        - name: TRIMTAB_ENVIRONMENT_FOLDERS
          value: /etc/trimtab/config:/etc/trimtab/secrets/trimtab-credentials
        image: localhost/trimtab-tensorflow:0.3.0
        resources:
          cpuRequest: 0.1
          memoryRequest: 0.536870912
          resourceCpuRequest: 100m
          resourceMemoryRequest: 512Mi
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
        env:
        - name: TRIMTAB_ENVIRONMENT_FOLDERS
          value: /etc/trimtab/config:/etc/trimtab/secrets/trimtab-credentials
        image: localhost/trimtab-light:0.3.0
        resources:
          cpuRequest: 0.1
          memoryRequest: 0.536870912
          resourceCpuRequest: 100m
          resourceMemoryRequest: 512Mi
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
        env:
        - name: TRIMTAB_ENVIRONMENT_FOLDERS
          value: /etc/trimtab/config:/etc/trimtab/secrets/trimtab-credentials
        image: localhost/trimtab-light:0.3.0
        resources:
          cpuRequest: 0.1
          memoryRequest: 0.536870912
          resourceCpuRequest: 100m
          resourceMemoryRequest: 512Mi
pipelineInfo:
  description: From a Spark table to a validated Keras model in MLflow.
  name: churn
root:
  dag:
    tasks:
      exit-handler-1:
        componentRef:
          name: comp-exit-handler-1
        inputs:
          parameters:
            pipelinechannel--as_of:
              componentInputParameter: as_of
            pipelinechannel--project:
              componentInputParameter: project
            pipelinechannel--run_id:
              componentInputParameter: run_id
            pipelinechannel--settings:
              componentInputParameter: settings
        taskInfo:
          name: steps
      trimtab-publish:
        cachingOptions: {}
        componentRef:
          name: comp-trimtab-publish
        dependentTasks:
        - exit-handler-1
        inputs:
          parameters:
            as_of:
              componentInputParameter: as_of
            file:
              runtimeValue:
                constant: pipeline.yaml
            job_id:
              runtimeValue:
                constant: '{{$.pipeline_job_uuid}}'
            project:
              componentInputParameter: project
            run_id:
              componentInputParameter: run_id
            scheduled_at:
              runtimeValue:
                constant: '{{$.pipeline_job_schedule_time_utc}}'
            settings:
              componentInputParameter: settings
        taskInfo:
          name: trimtab-publish
        triggerPolicy:
          strategy: ALL_UPSTREAM_TASKS_COMPLETED
  inputDefinitions:
    parameters:
      as_of:
        defaultValue: ''
        description: 'The run''s time, in ISO 8601. Default: the scheduled time.'
        isOptional: true
        parameterType: STRING
      project:
        defaultValue: H4sIAAAAAAACA11UyW7bMBT8lQf1IgOqmibNxUBaBF0uRW8BejANhxafLCLcQFJ21CD_3sfFaVIblkRxODNv81OjrUAVerc0a2hY_t7CfpZKoAc7wmJnup_MGmSEA8YA1iBI4-YIo_WAfJhgRB5njx1wI8AjPZsAHAarnVQoIIv0hZ0ZZkZvNcTFSXMAqZ31EW7Nknbq6gE9DxWXn88wxRf0ISGZETgWp222E9Yg5BA3IfquHOp_pusdmmD9tgM7xwKTJnZ0Ge3rE2SAMLORFQE3cHW5gvefK9evFMOaGaBPkH8wECBxbFhztAPfz4r7ZZd3WLMtOMd9TLhNWaZPCaD_oXiMaNpVW19813sUghLSZoqN4RrJz6dVG7P_FcgR0ksSrfpUN4S6-08gFSXhurqV8CU_vYyoQ1ux1eIkhUBDHquPb3QI25wGKucQ5ZFHac0Naw6oZta8GP5qzcBJgn4URY50ValzuYnyVeJqibq3MrUi_wkFO0bNH5NWcfeGt69d1RZ266LUlA7ivBVctxf9xcX1qgOiIU8Bd8nkwXo5cLUbvA0BTfTWLURfWEu_FnJmmg4aJx0qabBfuFZpLt7B70lSnw9ziFaTFpykUqCQH_EL3E0I3p6o4z2C5gJhdmtwNjXRfaD5GfAeeHwZpZ6ZVKA1DBMJM1MgubUcjxM1JY_8w4tWP4QjM4rvqf1IcozMRB4e6LjiIciRIkuJYwYfBzUL4t2cz-6k2KZJKUOeFd5D0dbKlfDzBL1aU9a4phF4qqOwubrcPpetg5eEfKKwvaFO3XlKLQFSyq86oNvHgjxrUKxvNc7_Nev8IjmLnkuTjaGzw0R612lxsp7KS6tLqsjzX0hYkNemBAAA
        description: The pipeline file and its builders' code, from `trimtab pack
          FILE`.
        isOptional: true
        parameterType: STRING
      run_id:
        defaultValue: ''
        description: 'An earlier run to resume. Default: Kubeflow''s id for this run.'
        isOptional: true
        parameterType: STRING
      settings:
        defaultValue: []
        description: KEY=VALUE overrides, as for --set. The same for every step.
        isOptional: true
        parameterType: LIST
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
---
platforms:
  kubernetes:
    deploymentSpec:
      executors:
        exec-trimtab-blend:
          configMapAsVolume:
          - configMapName: trimtab-env
            configMapNameParameter:
              runtimeValue:
                constant: trimtab-env
            mountPath: /etc/trimtab/config
            optional: false
          emptyDirMounts:
          - mountPath: /tmp
            volumeName: trimtab-scratch
          fieldPathAsEnv:
          - fieldPath: metadata.name
            name: TRIMTAB_POD_NAME
          podMetadata:
            labels:
              app.kubernetes.io/part-of: trimtab
          pvcMount:
          - constant: trimtab-store
            mountPath: /store
            pvcNameParameter:
              runtimeValue:
                constant: trimtab-store
          secretAsVolume:
          - mountPath: /etc/trimtab/secrets/trimtab-credentials
            optional: false
            secretName: trimtab-credentials
            secretNameParameter:
              runtimeValue:
                constant: trimtab-credentials
        exec-trimtab-compare:
          configMapAsVolume:
          - configMapName: trimtab-env
            configMapNameParameter:
              runtimeValue:
                constant: trimtab-env
            mountPath: /etc/trimtab/config
            optional: false
          emptyDirMounts:
          - mountPath: /tmp
            volumeName: trimtab-scratch
          fieldPathAsEnv:
          - fieldPath: metadata.name
            name: TRIMTAB_POD_NAME
          podMetadata:
            labels:
              app.kubernetes.io/part-of: trimtab
          pvcMount:
          - constant: trimtab-store
            mountPath: /store
            pvcNameParameter:
              runtimeValue:
                constant: trimtab-store
          secretAsVolume:
          - mountPath: /etc/trimtab/secrets/trimtab-credentials
            optional: false
            secretName: trimtab-credentials
            secretNameParameter:
              runtimeValue:
                constant: trimtab-credentials
        exec-trimtab-materialize:
          configMapAsVolume:
          - configMapName: trimtab-env
            configMapNameParameter:
              runtimeValue:
                constant: trimtab-env
            mountPath: /etc/trimtab/config
            optional: false
          emptyDirMounts:
          - mountPath: /tmp
            volumeName: trimtab-scratch
          fieldPathAsEnv:
          - fieldPath: metadata.name
            name: TRIMTAB_POD_NAME
          podMetadata:
            labels:
              app.kubernetes.io/part-of: trimtab
          pvcMount:
          - constant: trimtab-store
            mountPath: /store
            pvcNameParameter:
              runtimeValue:
                constant: trimtab-store
          secretAsVolume:
          - mountPath: /etc/trimtab/secrets/trimtab-credentials
            optional: false
            secretName: trimtab-credentials
            secretNameParameter:
              runtimeValue:
                constant: trimtab-credentials
        exec-trimtab-parity:
          configMapAsVolume:
          - configMapName: trimtab-env
            configMapNameParameter:
              runtimeValue:
                constant: trimtab-env
            mountPath: /etc/trimtab/config
            optional: false
          emptyDirMounts:
          - mountPath: /tmp
            volumeName: trimtab-scratch
          fieldPathAsEnv:
          - fieldPath: metadata.name
            name: TRIMTAB_POD_NAME
          podMetadata:
            labels:
              app.kubernetes.io/part-of: trimtab
          pvcMount:
          - constant: trimtab-store
            mountPath: /store
            pvcNameParameter:
              runtimeValue:
                constant: trimtab-store
          secretAsVolume:
          - mountPath: /etc/trimtab/secrets/trimtab-credentials
            optional: false
            secretName: trimtab-credentials
            secretNameParameter:
              runtimeValue:
                constant: trimtab-credentials
        exec-trimtab-publish:
          configMapAsVolume:
          - configMapName: trimtab-env
            configMapNameParameter:
              runtimeValue:
                constant: trimtab-env
            mountPath: /etc/trimtab/config
            optional: false
          emptyDirMounts:
          - mountPath: /tmp
            volumeName: trimtab-scratch
          fieldPathAsEnv:
          - fieldPath: metadata.name
            name: TRIMTAB_POD_NAME
          podMetadata:
            labels:
              app.kubernetes.io/part-of: trimtab
          pvcMount:
          - constant: trimtab-store
            mountPath: /store
            pvcNameParameter:
              runtimeValue:
                constant: trimtab-store
          secretAsVolume:
          - mountPath: /etc/trimtab/secrets/trimtab-credentials
            optional: false
            secretName: trimtab-credentials
            secretNameParameter:
              runtimeValue:
                constant: trimtab-credentials
        exec-trimtab-publish-2:
          configMapAsVolume:
          - configMapName: trimtab-env
            configMapNameParameter:
              runtimeValue:
                constant: trimtab-env
            mountPath: /etc/trimtab/config
            optional: false
          emptyDirMounts:
          - mountPath: /tmp
            volumeName: trimtab-scratch
          fieldPathAsEnv:
          - fieldPath: metadata.name
            name: TRIMTAB_POD_NAME
          podMetadata:
            labels:
              app.kubernetes.io/part-of: trimtab
          pvcMount:
          - constant: trimtab-store
            mountPath: /store
            pvcNameParameter:
              runtimeValue:
                constant: trimtab-store
          secretAsVolume:
          - mountPath: /etc/trimtab/secrets/trimtab-credentials
            optional: false
            secretName: trimtab-credentials
            secretNameParameter:
              runtimeValue:
                constant: trimtab-credentials
        exec-trimtab-scan-data:
          configMapAsVolume:
          - configMapName: trimtab-env
            configMapNameParameter:
              runtimeValue:
                constant: trimtab-env
            mountPath: /etc/trimtab/config
            optional: false
          emptyDirMounts:
          - mountPath: /tmp
            volumeName: trimtab-scratch
          fieldPathAsEnv:
          - fieldPath: metadata.name
            name: TRIMTAB_POD_NAME
          podMetadata:
            labels:
              app.kubernetes.io/part-of: trimtab
          pvcMount:
          - constant: trimtab-store
            mountPath: /store
            pvcNameParameter:
              runtimeValue:
                constant: trimtab-store
          secretAsVolume:
          - mountPath: /etc/trimtab/secrets/trimtab-credentials
            optional: false
            secretName: trimtab-credentials
            secretNameParameter:
              runtimeValue:
                constant: trimtab-credentials
        exec-trimtab-scan-model:
          configMapAsVolume:
          - configMapName: trimtab-env
            configMapNameParameter:
              runtimeValue:
                constant: trimtab-env
            mountPath: /etc/trimtab/config
            optional: false
          emptyDirMounts:
          - mountPath: /tmp
            volumeName: trimtab-scratch
          fieldPathAsEnv:
          - fieldPath: metadata.name
            name: TRIMTAB_POD_NAME
          podMetadata:
            labels:
              app.kubernetes.io/part-of: trimtab
          pvcMount:
          - constant: trimtab-store
            mountPath: /store
            pvcNameParameter:
              runtimeValue:
                constant: trimtab-store
          secretAsVolume:
          - mountPath: /etc/trimtab/secrets/trimtab-credentials
            optional: false
            secretName: trimtab-credentials
            secretNameParameter:
              runtimeValue:
                constant: trimtab-credentials
        exec-trimtab-shard:
          configMapAsVolume:
          - configMapName: trimtab-env
            configMapNameParameter:
              runtimeValue:
                constant: trimtab-env
            mountPath: /etc/trimtab/config
            optional: false
          emptyDirMounts:
          - mountPath: /tmp
            volumeName: trimtab-scratch
          fieldPathAsEnv:
          - fieldPath: metadata.name
            name: TRIMTAB_POD_NAME
          podMetadata:
            labels:
              app.kubernetes.io/part-of: trimtab
          pvcMount:
          - constant: trimtab-store
            mountPath: /store
            pvcNameParameter:
              runtimeValue:
                constant: trimtab-store
          secretAsVolume:
          - mountPath: /etc/trimtab/secrets/trimtab-credentials
            optional: false
            secretName: trimtab-credentials
            secretNameParameter:
              runtimeValue:
                constant: trimtab-credentials
        exec-trimtab-train:
          configMapAsVolume:
          - configMapName: trimtab-env
            configMapNameParameter:
              runtimeValue:
                constant: trimtab-env
            mountPath: /etc/trimtab/config
            optional: false
          emptyDirMounts:
          - mountPath: /tmp
            volumeName: trimtab-scratch
          fieldPathAsEnv:
          - fieldPath: metadata.name
            name: TRIMTAB_POD_NAME
          podMetadata:
            labels:
              app.kubernetes.io/part-of: trimtab
          pvcMount:
          - constant: trimtab-store
            mountPath: /store
            pvcNameParameter:
              runtimeValue:
                constant: trimtab-store
          secretAsVolume:
          - mountPath: /etc/trimtab/secrets/trimtab-credentials
            optional: false
            secretName: trimtab-credentials
            secretNameParameter:
              runtimeValue:
                constant: trimtab-credentials
