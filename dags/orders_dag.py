"""A pipeline as a task group in a DAG of your own, and a second DAG that each new model starts."""

from datetime import timedelta
from pathlib import Path

from airflow.sdk import DAG, CronTriggerTimetable, task

from trimtab.runners.airflow import as_of, model_asset, pipeline_group


@task
def export_orders(dag_run):
    """Stands in for an export from your warehouse: a file of made-up orders for each day in the run's window."""
    import numpy as np
    import pandas as pd

    folder, rows = Path(__file__).parent / "orders" / "data", 500
    folder.mkdir(exist_ok=True)
    for days_back in range(8):
        day = (as_of(dag_run) - timedelta(days=days_back)).date()
        random = np.random.default_rng(day.toordinal())
        price, channel = random.gamma(3, 20, rows).round(2), random.choice(["shop", "web", "app"], rows)
        orders = {
            "placed": pd.Timestamp(day) + pd.to_timedelta(random.integers(0, 86_400, rows), unit="s"),
            "price": price,
            "items": random.integers(1, 6, rows),
            "channel": channel,
            "returned": random.logistic(size=rows) < (price - 70) / 15 - 2 * (channel == "shop"),
        }
        pd.DataFrame(orders).to_csv(folder / f"{day}.csv", index=False)


@task
def report(ti):
    print("Registered", ti.xcom_pull(task_ids="orders.publish", key="mlflow")["model_uri"])


@task
def deploy(triggering_asset_events):
    for event in triggering_asset_events[model_asset("orders")]:
        print("Deploy" if event.extra["promoted"] else "Not promoted:", event.extra["model_uri"])


with DAG("orders", schedule=CronTriggerTimetable("@daily", timezone="UTC"), catchup=False, max_active_runs=1):
    export_orders() >> pipeline_group("orders/pipeline.yaml") >> report()

with DAG("orders_deploy", schedule=[model_asset("orders")]):
    deploy()
