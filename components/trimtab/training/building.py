"""Builds users' models, and words their faults: one in their code as theirs, with its file and line."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import tensorflow as tf

from trimtab.errors import InputError, StepFailed, TrimtabError
from trimtab.serving import Encoding, Recipe
from trimtab.serving.network import Network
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
        advice = "" if recipe.existing and recipe.existing["file"] else " Correct the builder or its params."
        raise InputError(
            f"Model '{recipe.name}' ({recipe.build}) failed{frames[-1] if frames else ''}: "
            f"{type(error).__name__}: {text[:800].rstrip('.')}.{advice}"
        ) from None


@contextmanager
def running_errors(recipe: Recipe, batch_size: int, place: str) -> Iterator[None]:
    try:
        yield
    except PEER_LOST:
        raise
    except (MemoryError, tf.errors.ResourceExhaustedError):
        traceback.print_exc()
        raise InputError(
            f"Model '{recipe.name}' ran out of memory {place}, at batch size {batch_size}. Use a smaller batch size or "
            "model, or hold fewer models at once with train.wave.models."
        ) from None
    except tf.errors.OpError as error:
        traceback.print_exc()
        # TensorFlow's message starts with the stack of every frame that the graph was traced through.
        cause = " ".join(line for line in error.message.splitlines() if not line.lstrip().startswith("File "))
        text = " ".join(cause.split())[:1500]
        raise StepFailed(f"Model '{recipe.name}' failed {place}: {type(error).__name__}: {text}") from None
