"""The manual's `python` blocks, and its `sh` blocks that call `trimtab`, run in the README's churn project."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

from support import manual_reader
from support.manual import EXAMPLES, python_of

LEFT_OUT = {
    "tutorial.md": "test_tutorial.py runs it",
    "migrating.md": "test_migrating.py runs its one block, on the tables that it names",
    "airflow.md": "tests/airflow_suite parses its DAGs",
    "kubeflow.md": "tests/kubeflow_suite compiles its pipeline, and uploads only to a mock",
    "README.md": "most of it needs a clone or the reader's own files; the rest is picked below",
}
RUNNABLE = [
    (page, language, code)
    for page, language, code in EXAMPLES
    if language == "python" or (language == "sh" and manual_reader.COMMAND.search(code))
]
BUILDS = {
    "labels.md": "build({'x': keras.Input((1,)), 'z': keras.Input((1,))}, {'click': 2, 'spend': 1, 'topics': 3})",
    "pretrained.md": "keras.Sequential([keras.Input((2, 2, 3)), keras.layers.Flatten()]).save('backbone.keras')\n"
    "build({'image': keras.Input((2, 2, 3))}, 2)",
}
"""Calls the builders that are written for other data."""


def from_readme(text):
    [example] = [(language, code) for page, language, code in RUNNABLE if page == "README.md" and text in code]
    return example


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("manual")


@pytest.fixture(scope="module")
def follow(folder):
    """Runs examples after the README's first run. All pages share its folder, and only add to it."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as reader:

        def follow(*examples):
            reader.submit(manual_reader.follow, examples).result()

        try:
            reader.submit(manual_reader.start, folder).result()
            follow(from_readme("trimtab init churn"))
            yield follow
        finally:
            reader.submit(manual_reader.stop).result()


def test_the_examples_are_found():
    pages = {page for page, _, _ in RUNNABLE}
    assert pages > LEFT_OUT.keys() | BUILDS.keys()
    assert len(pages - LEFT_OUT.keys()) > 10


def test_the_readmes_model_loads_and_predicts(follow):
    follow(from_readme("mlflow.pyfunc.load_model"))


@pytest.mark.parametrize("name", sorted({page for page, _, _ in RUNNABLE} - LEFT_OUT.keys()))
def test_a_pages_examples_run_in_their_order(follow, name):
    examples = [(language, code) for page, language, code in RUNNABLE if page == name]
    follow(*examples, ("python", BUILDS.get(name, "")))


def test_the_builder_on_the_models_page_suits_the_churn_project(follow, folder):
    (folder / "churn/from_the_page.py").write_text(python_of("models.md"))
    follow(("sh", "trimtab check churn/pipeline.yaml --set models.1.build=from_the_page.py:build\n"))
