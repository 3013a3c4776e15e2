.PHONY: test-remote

test-remote: setup  ## A whole run on an S3 server, an MLflow server and a Spark cluster
	$(PYTEST) tests/remote
