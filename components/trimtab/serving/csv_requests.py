"""Reads the CSV that is posted to MLflow's scoring server, and hands every cell to the model as text.

MLflow refuses CSV for a signature with open types, and typed columns would refuse ordinary pandas frames. Its reader
would also take the category `NA` or `None` for missing. It has no hook for another, so the model puts this one in its
place. Where a release of MLflow has moved that reader, CSV is refused and nothing else changes.
"""

import io
import sys
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv


def read_in_place_of_mlflow() -> None:
    """Does nothing outside a scoring server. Models with typed signatures keep MLflow's reader."""
    server: Any = sys.modules.get("mlflow.pyfunc.scoring_server")
    original: Any = getattr(server, "parse_csv_input", None)
    if original is None or original.__module__.endswith(".csv_requests"):
        return
    from mlflow.exceptions import MlflowException
    from mlflow.types.schema import AnyType

    def parse_csv_input(csv_input: Any, schema: Any = None) -> Any:
        is_open = schema is not None and all(isinstance(kind, AnyType) for kind in schema.input_types())
        if not (is_open or (schema is None and _is_command(csv_input))):
            return original(csv_input, schema)
        data = Path(csv_input).read_bytes() if isinstance(csv_input, str) else csv_input.read().encode()
        try:
            return as_text(data)
        except ValueError as error:
            raise MlflowException.invalid_parameter_value(f"The rows are not CSV with a header. {error}") from None

    server.parse_csv_input = parse_csv_input


def _is_command(csv_input: Any) -> bool:
    """`mlflow models predict` passes a path or its standard input, and never the signature."""
    return isinstance(csv_input, str) or csv_input is sys.stdin


def as_text(data: bytes) -> pd.DataFrame:
    """An empty cell is missing, and `""` is the empty text. In a table of one column, a blank line is a row."""
    data += b"\n" * (not data.endswith((b"\n", b"\r")))
    whole = pyarrow.csv.ReadOptions(block_size=len(data) + 1, use_threads=False)  # A row may hold a large image.
    parsing = pyarrow.csv.ParseOptions(newlines_in_values=True)
    names = pyarrow.csv.open_csv(io.BytesIO(data), whole, parsing).schema.names
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise ValueError(f"Two columns are named '{twice[0]}'.")
    parsing.ignore_empty_lines = len(names) > 1
    converting = pyarrow.csv.ConvertOptions(
        column_types=dict.fromkeys(names, pa.string()),
        null_values=[""],
        strings_can_be_null=True,
        quoted_strings_can_be_null=False,
    )
    return pyarrow.csv.read_csv(io.BytesIO(data), whole, parsing, converting).to_pandas()
