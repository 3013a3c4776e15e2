"""A pipeline file as an Airflow DAG, or as a task group in a DAG of your own; and the checks that stand alone."""

from trimtab.runners.airflow.graph import parity_group, pipeline_dag, pipeline_group, scan_task
from trimtab.runners.airflow.task import as_of, model_asset
from trimtab.runners.deployment import Deployment

__all__ = ["Deployment", "as_of", "model_asset", "parity_group", "pipeline_dag", "pipeline_group", "scan_task"]
