"""A user's own input code: called with the arguments that it names, and read as columns by name, whatever it yields."""

import inspect
import itertools
import math
import re
import traceback
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from trimtab.dataset.reader import open_dataset
from trimtab.dataset.readers import PYTHON_VARIABLE
from trimtab.errors import InputError, suggest
from trimtab.serving import Column, ColumnError, Encoding, SparseRows
from trimtab.serving.user_code import load_builder
from trimtab.store.location import Location

_PLACE = re.compile(
    r"(?:(?P<split>train|training|validation|val|test)_?)?(?:(?:data|dataset|split)_?)?"
    r"(?P<form>uri|url|path|dir|folder|location|)"
)
_SPLITS = {"validation": "validation", "val": "validation", "test": "test"}
_NAMES = ("uri", "url", "files", "dataset", "root", "batch_size", "epoch", "seed", "features", "label", "rows")

Given = dict[str, Any]
"""Arrays and `SparseRows` that nothing else refers to. Features that came as one array are under `JOINED`."""
JOINED, WEIGHTS = "\0features", "\0weights"

_X, _Y = ("x", "X", "features", "inputs"), ("y", "label", "labels", "target", "targets")
_W = ("w", "weight", "weights", "sample_weight")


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


def as_array(values: Any) -> Any:
    """A copy, as an array or as `SparseRows`."""
    if hasattr(values, "tocsr"):
        matrix = values.tocsr().sorted_indices()
        return SparseRows(matrix.indptr.astype(np.int64), matrix.indices, matrix.data, matrix.shape[1])
    if isinstance(values, tf.SparseTensor):
        ordered, (rows, width) = tf.sparse.reorder(values), values.dense_shape.numpy()
        places = ordered.indices.numpy()
        counts = np.bincount(places[:, 0], minlength=rows)
        return SparseRows.of_counts(counts, places[:, 1].astype(np.int32), ordered.values.numpy(), int(width))
    values = values.numpy() if tf.is_tensor(values) else values
    if isinstance(values, bytes):
        return np.array(values, object)
    try:
        return np.array(values)
    except ValueError:  # Rows of different lengths.
        return np.fromiter(values, object)


def columns_of(items: Iterator[Any], encoding: Encoding, batch_size: int) -> Iterator[Given]:
    """Single rows are gathered into batches."""
    named = _all_named(items, encoding)
    for given in named:
        if _is_single_row(given, encoding):
            rows = [given, *itertools.islice(named, batch_size - 1)]
            given = {name: as_array([row[name][()] for row in rows]) for name in given}
        sizes = {name: len(values) if getattr(values, "ndim", 1) else 0 for name, values in given.items()}
        if odd := [name for name in sizes if sizes[name] != sizes[encoding.label.name]]:
            name = odd[0].lstrip("\0")
            raise ColumnError(
                f"a batch has {sizes[encoding.label.name]:,} labels and {sizes[odd[0]]:,} rows of {name}."
            )
        if sizes[encoding.label.name]:
            yield given


def split_joined(values: Any, features: Sequence[Column]) -> Given:
    """One array of all features, flat and side by side."""
    if len(features) == 1:
        return {features[0].name: values}
    sizes = [math.prod(feature.fed_shape) for feature in features]
    has_one_more = isinstance(values, np.ndarray) and values.shape[1:] == (1 + sum(sizes),)
    if has_one_more and values.dtype.kind in "fi" and not (values[:, 0] % 1).any():
        values = values[:, 1:]  # A stored table less its label still starts with the row ids.
    if isinstance(values, SparseRows) or math.prod(values.shape[1:]) != sum(sizes):
        shape = (len(values), values.width) if isinstance(values, SparseRows) else values.shape
        raise ColumnError(f"x is one array of shape {shape}, and the features side by side have {sum(sizes):,} values.")
    parts = np.split(values.reshape(len(values), -1), np.cumsum(sizes)[:-1], axis=1)
    return {feature.name: part for feature, part in zip(features, parts, strict=True)}


def _is_single_row(given: Given, encoding: Encoding) -> bool:
    """Its label may have an axis all the same, as a one-hot one has."""
    labels = given[encoding.label.name]
    if labels.ndim <= (0 if labels.dtype == object else len(encoding.label.shape)):
        return True
    if JOINED in given:
        return len(encoding.features) > 1 and getattr(given[JOINED], "ndim", 2) == 1
    return any(getattr(given.get(feature.name), "ndim", 1) == 0 for feature in encoding.features)


def _all_named(items: Iterator[Any], encoding: Encoding) -> Iterator[Given]:
    """A short batch may be a list of as many rows as there are features, so the batch before says which it is."""
    given: Given = {}
    for item in items:
        yield (given := _named(item, encoding, is_joined=JOINED in given))


def _named(item: Any, encoding: Encoding, is_joined: bool) -> Given:
    item, label = item.to_dict() if isinstance(item, pd.Series) else _as_mapping(item), encoding.label
    if isinstance(item, Mapping):
        is_flat = all(_has(item, feature) for feature in encoding.features)
        x = item if is_flat else next((item[key] for key in _X if key in item), item)
        y = item if label.name in item else next((item[key] for key in _Y if key in item), item)
        names = {name for column in encoding.features for name in column.stored_names}
        keys = [*([encoding.weight.name] if encoding.weight else []), *(key for key in _W if key not in names)]
        weights = next((item[key] for key in keys if key in item and key != label.name), None)
    elif isinstance(item, tuple | list) and len(item) in (2, 3):
        x, y, weights = _as_mapping(item[0]), _as_mapping(item[1]), item[2] if len(item) == 3 else None
    else:
        raise ColumnError(f"it yields a {type(item).__name__}{f' of {len(item)}' if isinstance(item, tuple) else ''}.")
    is_list = not is_joined and isinstance(x, tuple | list) and all(hasattr(part, "shape") for part in x)
    if is_list and len(x) == len(encoding.features):
        x = {feature.name: part for feature, part in zip(encoding.features, x, strict=True)}
    given = _picked(x, encoding.features) if isinstance(x, Mapping) else {JOINED: x}
    given |= _picked(y, [label]) if isinstance(y, Mapping) else {label.name: y}
    if weights is not None:
        given[WEIGHTS] = weights
    return {name: as_array(values) for name, values in given.items()}


def _as_mapping(item: Any) -> Any:
    """A named tuple, a table of pandas or Arrow, or a list of rows that are dicts."""
    if isinstance(item, list) and item and all(isinstance(row, dict) and row.keys() == item[0].keys() for row in item):
        return {name: [row[name] for row in item] for name in item[0]}
    if hasattr(item, "_asdict"):
        return item._asdict()
    if hasattr(item, "column_names"):
        return {name: item[name].to_numpy(zero_copy_only=False) for name in item.column_names}
    return {name: item[name] for name in item.columns} if hasattr(item, "columns") else item


def _has(columns: Mapping[str, Any], column: Column) -> bool:
    return column.name in columns or column.stored_names[0] in columns or column.source_name in columns


def _picked(columns: Mapping[str, Any], wanted: Sequence[Column]) -> Given:
    if lacking := [column.name for column in wanted if not _has(columns, column)]:
        raise ColumnError(f"a batch lacks '{lacking[0]}'. It has {', '.join(map(repr, list(columns)[:30]))}.")
    picked = {column.name: columns[column.source_name] for column in wanted if column.source_name in columns}
    return picked | {name: columns[name] for c in wanted for name in (c.name, *c.stored_names) if name in columns}
