"""One call makes an Airflow DAG of a pipeline file. Each step is a process on the machine that runs the task."""

from trimtab.runners.airflow import pipeline_dag

dag = pipeline_dag("churn/pipeline.yaml")
