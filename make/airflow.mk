.PHONY: test-airflow

test-airflow: setup  ## The DAGs, on a real Airflow scheduler
	$(PYTEST) tests/airflow_suite
