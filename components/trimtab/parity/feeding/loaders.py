"""A user's own input code: called with the arguments that it names, and read a batch at a time."""

import inspect
import itertools
import re
import traceback
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras

from trimtab.dataset.reader import open_dataset
from trimtab.dataset.readers import PYTHON_VARIABLE
from trimtab.errors import InputError, suggest
from trimtab.serving.encoder import Encoding
from trimtab.serving.user_code import load_builder
from trimtab.store.location import Location

_PLACE = re.compile(
    r"(?:(?P<split>train|training|validation|val|test)_?)?(?:(?:data|dataset|split)_?)?"
    r"(?P<form>uri|url|path|dir|folder|location|)"
)
_SPLITS = {"validation": "validation", "val": "validation", "test": "test"}
_NAMES = ("uri", "url", "files", "dataset", "root", "batch_size", "epoch", "seed", "features", "label", "rows")


class SplitPath(str):
    """A split's path, which also has the attributes of `open_dataset(path)`: a parameter `dataset` may mean either."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("dtype", "shape", "read", "close"):  # Libraries probe a path for these.
            raise AttributeError(name)
        return getattr(open_dataset(str(self)), name)


class Loader:
    def __init__(self, reference: str, folder: Path, datasets: Location, settings: Mapping[str, Any]) -> None:
        """`reference` is `file.py:function` in `folder`, or `package.module:function`.

        `settings` are further arguments that the function may name.
        """
        self.name, self._folder, self._datasets, self._settings = reference, folder, datasets, settings
        with self._errors():
            self._function: Callable[..., Any] = load_builder(reference, folder)
            self._parameters = list(inspect.signature(self._function).parameters.values())
        self._source: Any = None

    def batches(self, epoch: int) -> Generator[Any, None, None]:
        """One pass. What can be iterated again, such as a tf.data dataset, is made once, as it is for `fit`."""
        is_again = self._source is not None
        source = self._source if is_again else self._call(epoch)
        if inspect.isroutine(source):  # As `tf.data.Dataset.from_generator` takes it.
            with self._errors():
                source = source()
        if isinstance(source, str | Mapping) or hasattr(source, "shape") or not _is_iterable(source):
            raise InputError(f"{self.name} returned a {type(source).__name__}. It must yield batches, or return them.")
        if not isinstance(source, Iterator) and all(parameter.name != "epoch" for parameter in self._parameters):
            self._source = source
        with self._errors():
            if isinstance(source, keras.utils.PyDataset):
                # Not at the last pass's end, while its batches were held: it may shuffle their memory in place.
                if is_again:
                    source.on_epoch_end()
                source.on_epoch_begin()
                count = source.num_batches
                yield from (source[index] for index in (itertools.count() if count is None else range(count)))
                return
            if not isinstance(source, Iterable):  # It may give empty batches past its end, and never an IndexError.
                yield from (source[index] for index in range(len(source)))
                return
            try:
                yield from source
            finally:
                if hasattr(source, "stop") and hasattr(source, "join"):  # A Petastorm reader, which has threads.
                    source.stop()
                    source.join()

    def _call(self, epoch: int) -> Any:
        positional: list[Any] = []
        named: dict[str, Any] = {}
        for index, parameter in enumerate(self._parameters):
            if parameter.kind == parameter.VAR_POSITIONAL:
                positional += [] if index else [self._argument("dataset", epoch)]
            elif parameter.kind == parameter.VAR_KEYWORD:
                taken = {parameter.name for parameter in self._parameters}
                named |= {name: self._argument(name, epoch) for name in _NAMES if name not in taken}
            elif parameter.kind == parameter.KEYWORD_ONLY:
                named[parameter.name] = self._value(parameter, index, epoch)
            else:
                positional.append(self._value(parameter, index, epoch))
        with self._errors():
            return self._function(*positional, **named)

    def _value(self, parameter: inspect.Parameter, index: int, epoch: int) -> Any:
        value = self._argument(parameter.name, epoch)
        # A default is the user's own choice, and may be the very fault. Only the epochs are Trimtab's to count.
        is_open = parameter.default is None or parameter.name in ("epoch", "epochs", "num_epochs")
        if parameter.default is not parameter.empty and (value is None or not is_open):
            return parameter.default
        if value is None and index:
            raise InputError(
                f"{self.name} has the parameter '{parameter.name}', which Trimtab has no value for. Give it a default, "
                f"or another name. {suggest(parameter.name, _NAMES)}"
            )
        value = self._argument("dataset", epoch) if value is None else value
        wants_path = isinstance(value, str) and parameter.annotation in (Path, "Path", "pathlib.Path")
        return Path(value) if wants_path and self._datasets.is_local else value

    def _argument(self, name: str, epoch: int) -> Any:
        train = self._datasets / "train"
        if name in ("files", "paths", "filenames"):
            return [(train / file).uri for file in train.children() if file.endswith(".parquet")]
        if place := _PLACE.fullmatch(name):
            folder = self._datasets / _SPLITS.get(place["split"], "train")
            if place["form"] == "url":
                return f"file://{folder.uri}" if folder.is_local else folder.uri
            return folder.uri if place["form"] else SplitPath(folder.uri)
        known = {"root": self._datasets.uri, "datasets": self._datasets.uri, "epoch": epoch, "epochs": 1}
        return {**known, "num_epochs": 1, **self._settings}.get(name)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            file = self.name.rpartition(":")[0]
            frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(self._folder / file)]
            line = f" at line {frames[-1].lineno}" if frames else ""
            text = " ".join(str(error).split())[:600].rstrip(".")
            remedy = f"Correct it. The training split that it is given is {self._datasets / 'train'}."
            if "petastorm" in traceback.format_exc() and isinstance(error, ImportError | AttributeError):
                remedy = f"Set {PYTHON_VARIABLE} to the Python of an environment with Trimtab's `petastorm` extra."
            raise InputError(f"The loader {self.name} failed{line}: {type(error).__name__}: {text}. {remedy}") from None


def settings_for(encoding: Encoding, batch_size: int, seed: int, rows: int) -> dict[str, Any]:
    features = [name for feature in encoding.features for name in feature.stored_names]
    return {
        **dict.fromkeys(("features", "feature_names", "feature_columns"), features),
        **dict.fromkeys(("label", "label_name", "label_column", "target"), encoding.label.name),
        **dict.fromkeys(("rows", "num_rows"), rows),
        **dict.fromkeys(("steps", "steps_per_epoch"), -(-rows // batch_size)),
        "columns": encoding.stored_names,
        "batch_size": batch_size,
        "seed": seed,
        "shuffle": True,
    }


def _is_iterable(source: Any) -> bool:
    is_one_batch = isinstance(source, tuple) and any(hasattr(part, "shape") for part in source)
    is_indexed = hasattr(source, "__len__") and hasattr(source, "__getitem__")
    return (is_indexed or isinstance(source, Iterable | keras.utils.PyDataset)) and not is_one_batch
