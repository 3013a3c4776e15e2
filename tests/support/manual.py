"""The manual's pages, and the examples in them."""

import re
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = {page: page.read_text() for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
EXAMPLES = [
    (page.name, language, textwrap.dedent(code))
    for page, text in PAGES.items()
    for language, code in BLOCK.findall(text)
]
"""In each page's order. A block marked `py` or `console` is a fragment, or needs what no test has."""


def blocks(language):
    return [(page, code) for page, kind, code in EXAMPLES if kind == language]


def python_of(page):
    return "\n".join(code for name, code in blocks("python") if name == page)
