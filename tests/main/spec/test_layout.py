"""What docs/architecture.md promises of the package's layout."""

import importlib.util

import trimtab
from trimtab.runners.execution import module_of
from trimtab.spec.graph import STEPS


def test_no_folder_has_the_name_of_a_public_function():
    """Importing it would replace the function."""
    assert [name for name in trimtab.__all__ if importlib.util.find_spec(f"trimtab.{name}")] == []


def test_every_step_has_its_module():
    assert [step.name for step in STEPS if not importlib.util.find_spec(module_of(step))] == []
