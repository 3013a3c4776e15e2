"""A cell's function does in another process what it does in the notebook."""

import json
import subprocess
import sys

import pandas as pd
import pytest

from support.cells import run_cell
from trimtab.errors import InputError
from trimtab.notebook.cell_module import cell_module

# Each cell defines `f`. True where the module can be the cell's own text.
CELLS = {
    "globals": ("import math as m\nA, B = 3, {'k': (1, 2.5)}\ndef f(): return [m.sqrt(A), B['k']]\nA = 4", True),
    "closure": ("def make(n):\n    def inner(): return n * 2\n    return inner\nf = make(21)", True),
    "lambda": ("def g(x, by=2): return x * by\nf = lambda: g(5)", True),
    "submodule": ("import xml.dom.minidom\ndef f(): return xml.dom.minidom.parseString('<a/>').toxml()", True),
    "not a literal": ("import fractions\nF = fractions.Fraction(1, 3)\ndef f(): return str(F * 2)", True),
    "classes": (
        "class A:\n    k = 2\n    def one(self): return self.k\n    def other(self): return B().one()\n"
        "class B(A):\n    def one(self): return super().one() + 1\ndef f(): return A().other()",
        True,
    ),
    "a default from before a change": ("N = 1\ndef f(n=N): return [n, N]\nN = 2", False),
    "closures with one name": (
        "def make(n):\n    return lambda: n\na, b = make(1), make(2)\ndef f(): return [a(), b()]",
        False,
    ),
    "a closure hides a built-in": (
        "def g(): return max(1, 2)\ndef make(max):\n    def h(): return [max, g()]\n    return h\nf = make(9)",
        False,
    ),
    "a patched class": (
        "class A:\n    def one(self): return 1\nA.one = lambda self: 2\ndef f(): return A().one()",
        False,
    ),
    "a redefined base": (
        "class A:\n    def one(self): return 1\nclass B(A):\n    def two(self): return self.one()\n"
        "class A:\n    def one(self): return 5\ndef f(): return B().two()",
        False,
    ),
    "decorated": ("def twice(g):\n    return lambda: 2 * g()\n@twice\ndef f(): return 4", False),
    "nonlocal": (
        "def make():\n    n = 3\n    def h():\n        nonlocal n\n        n += 0\n"
        "        return n\n    return h\nf = make()",
        False,
    ),
    "an instance": (
        "class A:\n    def one(self): return self.n\na = A()\na.n = 7\ndef f(): return isinstance(a, A) and a.one()",
        False,
    ),
    "a script's path": ("__file__ = 'train.py'\ndef f(): return __file__", False),
    "partial": ("import functools\ndef g(n): return n + 1\nf = functools.partial(g, n=2)", False),
}
CALL_ALL = "import glob, json, runpy; print(json.dumps({p: runpy.run_path(p)['f']() for p in glob.glob('cell_*.py')}))"


def called_elsewhere(folder, files):
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return json.loads(
        subprocess.run([sys.executable, "-Ic", CALL_ALL], cwd=folder, capture_output=True, check=True).stdout
    )


@pytest.mark.parametrize("keeps_text", [True, False])
def test_a_function_gives_elsewhere_what_it_gives_in_the_notebook(tmp_path, keeps_text):
    files, expected, as_text = {}, {}, {}
    for index, (case, (cell, _)) in enumerate(CELLS.items()):
        function = run_cell(cell, keeps_text=keeps_text)["f"]
        files |= cell_module(f"cell_{index}", {"f": function}, [])
        expected[f"cell_{index}.py"] = json.loads(json.dumps(function()))
        as_text[case] = b"holds code for Python" not in files[f"cell_{index}.py"]
    assert called_elsewhere(tmp_path, files) == expected
    assert as_text == {case: keeps_text and is_text for case, (_, is_text) in CELLS.items()}


def test_a_module_that_was_edited_after_its_import_travels_as_it_was_imported(tmp_path, monkeypatch):
    (tmp_path / "lib").mkdir()
    (file := tmp_path / "lib/edited_helpers.py").write_text("def g():\n    return 1\n")
    monkeypatch.syspath_prepend(file.parent)
    function = run_cell("from edited_helpers import g\ndef f(): return g()")["f"]
    file.write_text("def g():\n    return 22\n")
    try:
        assert called_elsewhere(tmp_path, cell_module("cell_0", {"f": function}, [])) == {"cell_0.py": 1}
    finally:
        del sys.modules["edited_helpers"]


@pytest.mark.parametrize(
    ("cell", "said"),
    [
        ("HF_TOKEN = 'hf_abcdefgh'\ndef f(): return HF_TOKEN", "'HF_TOKEN', which holds a secret"),
        ("def f(api_key='abcdefgh'): return 1", "'api_key', which holds a secret"),
        (
            "C = {'url': 'db://me:abcdefgh@host/x'}\ndef g(): return C\ndef f(): return g()",
            "'url', which holds a secret",
        ),
        ("from os import environ\ndef f(): return environ", "'environ', the whole environment"),
        ("def f(): return len(rows.columns)", "'rows', a frame of labelled rows"),
        ("import threading\nlock = threading.Lock()\ndef f(): return lock", "'lock', which cannot be sent"),
    ],
)
def test_what_must_not_or_cannot_travel_is_refused_by_name(cell, said):
    function = run_cell(cell, {"__name__": "__main__", "rows": pd.DataFrame({"x": [1], "y": [2]})})["f"]
    with pytest.raises(InputError, match=said) as refusal:
        cell_module("cell", {"f": function}, ["y"])
    assert "abcdefgh" not in str(refusal.value)
