image:
  # Required. What comes before /trimtab-light, /trimtab-spark and /trimtab-tensorflow in the images' names.
  registry: ""
  # Default: the chart's appVersion.
  tag: ""
  # Always, IfNotPresent or Never. Default: Kubernetes decides by the tag.
  pullPolicy: ""
  # Names of Secrets for a private registry.
  pullSecrets: []

# Where runs are kept: a volume mounted at /store, unless `uri` is set.
store:
  # s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or abfss://CONTAINER@ACCOUNT.dfs.core.windows.net/PREFIX. No volume is made then.
  uri: ""
  # Where the pipeline files' relative source paths start. Default: data/ in the store.
  data: ""
  volume:
    # A claim of your own. The other keys here are then not used.
    # Give Airflow and Kubeflow its name too, as Deployment(claim=...) or --store-claim.
    existingClaim: ""
    size: 50Gi
    # Workers on several nodes share the volume. ReadWriteOnce will do on a cluster of one node.
    accessMode: ReadWriteMany
    # Default: the cluster's default class. "-" asks for a volume with no class.
    storageClass: ""
    # A PersistentVolume to bind to.
    # Kubernetes does not change the owner of a hostPath or NFS folder, so let `userId` write there.
    volumeName: ""

# For a store, data or MLflow artifacts on S3. The keys go in credentials.env.
# Spark's S3A connector takes its endpoint from spark.hadoop.fs.s3a.endpoint, in a pipeline file's spark.conf.
s3:
  # For a server other than AWS.
  endpoint: ""
  region: ""

# The Secret RELEASE-credentials, whose keys become environment variables of every step, and RELEASE-mlflow-admin.
credentials:
  # False if you make those Secrets yourself. The first needs MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD,
  # and the second username and password. Restart MLflow when you change one.
  create: true
  # In the chart's own MLflow, the administrator, and runs get an account of their own. In yours, the runs' account.
  username: admin
  # 12 characters or more for the chart's own MLflow. Default there: made at random on install, then kept.
  # Give one where the chart is only rendered (Argo CD, helm template).
  # Changing it changes the runs' password too. One that you change in MLflow itself holds until this one changes.
  password: ""
  # More keys, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
  # If your own MLflow takes a token, give MLFLOW_TRACKING_TOKEN here, and no password.
  env: {}

# More environment variables for every step and worker, in the ConfigMap RELEASE-env.
env: {}

mlflow:
  # False to use a server of your own, at `trackingUri`.
  enabled: true
  trackingUri: ""
  # MLflow's address in people's browsers, for links. Default: that of the Ingress.
  url: ""
  database:
    # A Secret that holds a PostgreSQL URI under `key`. Default: SQLite on the volume.
    existingSecret: ""
    key: uri
  # s3://BUCKET/PREFIX, for models and reports. Default: the volume.
  artifacts: ""
  # Not made where both the database and the artifacts are elsewhere. The keys are those of store.volume.
  # SQLite needs working file locks, so avoid NFS.
  volume:
    existingClaim: ""
    size: 10Gi
    accessMode: ReadWriteOnce
    storageClass: ""
    volumeName: ""
  # What other MLflow accounts may do with the runs: READ, EDIT, MANAGE or NO_PERMISSIONS.
  defaultPermission: READ
  # Host names to answer to, beside those of the Service, the Ingress, `url` and localhost. Any other gets status 403.
  allowedHosts: []
  # Server processes. Each takes about 300 MB.
  workers: 1
  # Name its controller in networkPolicy.mlflowFrom. If clients upload models through it, it must accept such bodies.
  ingress:
    enabled: false
    host: ""
    className: ""
    annotations: {}
    # A Secret with the certificate for `host`. Without TLS, passwords cross the network as plain text.
    tlsSecret: ""
  resources:
    requests: {cpu: 100m, memory: 768Mi}
  nodeSelector: {}
  tolerations: []

# Each entry becomes the CronJob RELEASE-NAME.
#
#   NAME:
#     file:       the text of the pipeline file     --set-file pipelines.NAME.file=pipeline.yaml
#     code:       builders' files, by their paths   --set-file pipelines.NAME.code.models.py=models.py
#     overrides:  as `trimtab run --set`            --set pipelines.NAME.overrides.train.epochs=20
#     schedule:   in UTC. Default: the file's. With neither, the CronJob is suspended and runs are started by hand
#     suspend:    true pauses the schedule
#
# `code` also needs each local module that a builder imports. Of `kubernetes`, only `workers` can be overridden.
# The steps share one pod. Each has its own `resources` and `secrets`. The pod gets the `node_selector`, `tolerations`
# and `labels` of all steps together, and of the other pod settings a later step's win.
# The Job's name is the run id, so a new Job with an old name resumes that run. Its `as_of` is its first step's start.
pipelines: {}

# For the CronJobs' runs.
runs:
  # How often a step is tried again after an unexpected failure (exit status 1).
  retries: 2
  # How often a pod that was killed or deleted is replaced. Evictions and preemptions do not count.
  podRetries: 2
  # A run that takes longer is stopped, and so is not published. 0 is no limit.
  timeoutSeconds: 0
  # Whether a scheduled run starts while the last is still going: Forbid, Allow or Replace.
  concurrencyPolicy: Forbid
  # Finished Jobs to keep, of those that passed and of those that failed.
  history: 3
  # For a step that gets no `resources` from its pipeline file.
  resources:
    requests: {cpu: 100m, memory: 512Mi}

# The user, the group and the volumes' group of every pod. 0 leaves them to the platform, as OpenShift needs.
userId: 10001

# For workers under `train.device: gpu`.
gpu:
  # Each worker asks for one of these.
  resource: nvidia.com/gpu
  runtimeClassName: ""
  nodeSelector: {}
  tolerations: []

# An idle pod with the store and the `trimtab` command, to copy data in and to look at runs.
# Without it, `helm --wait` hangs on a storage class that binds a claim at its first use.
toolbox:
  enabled: true
  resources:
    requests: {cpu: 10m, memory: 32Mi}

# A pod that removes the release's pods from a dead node. Without it, they hold up their run and every later one.
sweeper:
  enabled: true

# A pod and a Service, RELEASE-metrics:9464, that give each pipeline's last run to Prometheus. See files/alerts.yaml.
metrics:
  enabled: false

# The CronJob RELEASE-cleaning removes old runs from the store, as `trimtab clean` does. MLflow keeps its own.
cleaning:
  # In UTC. With none, no run is removed.
  schedule: ""
  # A run goes if it was last written this long ago, and is not among its pipeline's newest `keep`.
  olderThan: 30d
  keep: 10

# Changes the `metadata`, `spec` and `container` of the chart's pods that are no run's, as `kubernetes.patch` does for a run's.
podPatch: {}

serviceAccount:
  # For RELEASE-runner, such as a cloud role. Steps and workers have it, and so does MLflow with artifacts on S3.
  annotations: {}

rbac:
  # Lets RELEASE-runner start Spark's executors as pods, for `spark.master: k8s://`.
  sparkExecutors: false
  # More rules for its Role. In a CronJob its token goes only to train, to the steps that start a pod on a GPU,
  # and to materialize under `spark.master: k8s://`.
  extraRules: []
  # ServiceAccounts ({name, namespace}) that may run steps' pods in this namespace, such as that of Airflow's workers.
  orchestrators: []

networkPolicy:
  # Only this release's pods reach MLflow, and only the workers of one group reach each other.
  # With false, any pod that reaches a worker can run code in it.
  enabled: true
  # More NetworkPolicy peers that may reach MLflow. An Ingress needs its controller here.
  mlflowFrom: []
