"""Builds users' models, and reports a fault in their code as theirs, with its file and line."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import tensorflow as tf

from trimtab.errors import InputError, TrimtabError
from trimtab.serving.encoder import Encoding
from trimtab.serving.network import Network
from trimtab.serving.recipe import Recipe
from trimtab.training.group import PEER_LOST


def build_network(recipe: Recipe, encoding: Encoding, code: Path) -> Network:
    with builder_errors(recipe):
        return Network.build(recipe, encoding, code)


@contextmanager
def builder_errors(recipe: Recipe) -> Iterator[None]:
    try:
        yield
    except (TrimtabError, MemoryError, tf.errors.ResourceExhaustedError, *PEER_LOST):
        raise
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        frames = [
            f" at {found[1]}, line {frame.lineno}"
            for frame in traceback.extract_tb(error.__traceback__)
            if (found := re.search(rf"/{recipe.code or '$'}/(.+)", frame.filename))
        ]
        text = " ".join(re.sub(r"\x1b\[\d+m", "", str(error)).split("Arguments received by")[0].split())
        raise InputError(
            f"Model '{recipe.name}' ({recipe.build}) failed{frames[-1] if frames else ''}: "
            f"{type(error).__name__}: {text[:800].rstrip('.')}. Correct the builder or its params."
        ) from None
