"""`trimtab executor`."""


def executor() -> None:
    """Becomes a Spark executor. Spark runs this in the pods that it starts from the Spark image."""
    from trimtab.ingest.spark.executor_pods import become_executor

    become_executor()
