.PHONY: test-spark-versions

test-spark-versions: setup .venvs/lowest-all/.installed  ## A frame to a scored frame on Spark 3.5, the pinned Spark and Connect
	$(PYTEST) tests/spark_versions $(PYTEST_FLAGS)
