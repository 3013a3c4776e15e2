apiVersion: v2
name: trimtab
description: MLflow, a store for runs, and scheduled Trimtab pipelines
type: application
version: 0.3.0
appVersion: 0.3.0
# podFailurePolicy, which keeps a rejected run from being retried, is stable from 1.31.
kubeVersion: ">=1.31.0-0"
keywords: [mlflow, spark, petastorm, keras]
