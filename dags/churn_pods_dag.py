"""The same pipeline file as an Airflow DAG with a pod for each step, beside a release of the Helm chart."""

import os

from trimtab.runners.airflow import Deployment, pipeline_dag

deployment = Deployment(
    registry=os.environ.get("TRIMTAB_REGISTRY", "localhost"),
    tag=os.environ.get("TRIMTAB_TAG", Deployment.tag),
    release="trimtab",
    namespace="trimtab",
)
dag = pipeline_dag("churn/pipeline.yaml", deployment=deployment, dag_id="churn_pods")
