REGISTRY ?= localhost
TAG ?= $(shell sed -n 's/^version = "\(.*\)"/\1/p' pyproject.toml)
IMAGES ?= light spark tensorflow
PIN_IMAGE = $(PIN) images/server.in --python-platform linux --constraints requirements/dev.txt

.PHONY: images push-images image-requirements test-cluster test-nodes

images:  ## Build the images with docker, podman or buildah. See docs/images.md
	images/build.sh build $(REGISTRY) $(TAG) $(IMAGES)

push-images: images  ## Build the images and push them to REGISTRY
	images/build.sh push $(REGISTRY) $(TAG) $(IMAGES)

image-requirements: $(UV)  ## Pin the images' packages again, to the versions in requirements/dev.txt
	$(PIN_IMAGE) -o requirements/image-light.txt
	$(PIN_IMAGE) --constraints requirements/image-light.txt --extra spark --extra connect \
		-o requirements/image-spark.txt
	$(PIN_IMAGE) --constraints requirements/image-light.txt --extra train -o requirements/image-tensorflow.txt
	$(PIN_IMAGE) --constraints requirements/image-tensorflow.txt --extra gpu -o requirements/image-tensorflow-cuda.txt
	$(PIN) images/server.in --python-platform linux --constraints requirements/petastorm.txt --extra petastorm \
		-o requirements/image-petastorm.txt
	$(filter-out pyproject.toml,$(PIN)) images/build.in -o requirements/image-build.txt

test-cluster: .venv/.installed  ## The images, the chart and Airflow on a real one-node cluster. Needs Debian 12 and root
	scripts/cluster/test.sh node $(PYTEST) tests/cluster $(PYTEST_FLAGS)

test-nodes: .venv/.installed  ## Runs across two real nodes, of which one is cut off or killed. Needs the same
	scripts/cluster/test.sh nodes $(PYTEST) tests/nodes $(PYTEST_FLAGS)
