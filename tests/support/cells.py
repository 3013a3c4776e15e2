"""Runs text as a notebook runs a cell."""

import itertools
import linecache
import textwrap

_numbers = itertools.count()


def run_cell(text, names=None, keeps_text=True):
    """Returns the notebook's names. Python's own prompt does not keep a cell's text, and IPython does."""
    text, file = textwrap.dedent(text), f"<cell-{next(_numbers)}>"
    if keeps_text:
        linecache.cache[file] = len(text), None, text.splitlines(True), file
    names = {"__name__": "__main__"} if names is None else names
    exec(compile(text, file, "exec"), names)
    return names
