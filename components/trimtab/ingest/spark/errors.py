"""Words what Spark raises."""

import re
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from py4j.protocol import Py4JJavaError
from pyspark.errors import AnalysisException, IllegalArgumentException, PySparkException

from trimtab.errors import InputError, StepFailed, TrimtabError
from trimtab.ingest.spark.internals import java_causes
from trimtab.serving import ColumnError

_MORE_MEMORY = "If memory was short, change spark.driver.memory (on a cluster, spark.executor.memory) in spark.conf."
_OUT_OF_SPACE = re.compile(
    r"^(?:Caused by: |: )?(OSError|java\.n?io\.[\w.]+): .*(No space left on device|Disk quota exceeded|File too large)",
    re.MULTILINE,
)
# Spark's error conditions that the same data and query would give again.
_BAD_INPUT = re.compile(
    r"\[(MALFORMED_\w+|CAST_\w+|CANNOT_PARSE_\w+|DIVIDE_BY_ZERO|ARITHMETIC_OVERFLOW|INVALID_ARRAY_INDEX\w*"
    r"|NUMERIC_VALUE_OUT_OF_RANGE|PARQUET_\w+|CANNOT_READ_FILE_FOOTER|USER_RAISED_EXCEPTION|CANNOT_MERGE_\w+"
    r"|FAILED_READ_FILE\.(?:CANNOT_READ_FILE_FOOTER|PARQUET_\w+))[\w.]*\] (.*)"
)
_BAD_FILE_OR_OPTION = re.compile(
    r"\w+ flag can be true or false|CSV header does not conform.*|Unexpected end of input stream"
    r"|\w+ should be an integer"
)


@contextmanager
def worded_errors(place: str) -> Iterator[None]:
    """Turns what Spark or an executor raises into a message that starts with `place`."""
    try:
        yield
    except ColumnError as error:
        raise InputError(f"{place}: {error}") from None
    except (PySparkException, Py4JJavaError) as error:
        text = str(error)
        if failure := _failure_around_spark(error, place):
            raise failure from None
        if isinstance(error, AnalysisException | IllegalArgumentException):
            raise InputError(f"{place}: {first_line(error)}") from None
        if ours := re.findall(r"(?:ColumnError|InputError): (.*)", text):
            raise InputError(f"{place}: {ours[-1]}") from None
        if absent := re.search(r"No module named '(trimtab|pyarrow|numpy|pandas|pydantic)", text):
            raise InputError(
                f"Spark's executors lack {absent[1]}. Install Trimtab on them, and name that Python in "
                "spark.conf as spark.pyspark.python."
            ) from None
        if fault := _BAD_FILE_OR_OPTION.search(text):
            raise InputError(f"{place}: {_tidy(fault[0])} Check the files and the reader's options.") from None
        if "Unescaped quote character" in text:
            cell = re.search(r"content parsed=(.{0,80})", text)
            raise InputError(
                f"{place}: a quote is not closed, or stands inside a quoted cell, near {cell[1] if cell else ''!r}. "
                "Correct it, or set options: {quote: ''} if quotes are data."
            ) from None
        if pattern := re.search(r"Input Pattern (.*) matches 0 files", text):
            # Spark expands the path of a multi-line file twice, so no escaping helps.
            raise InputError(f"{place}: Spark takes {pattern[1]} for a pattern. Rename it without []{{}}*?.") from None
        if absent := re.search(r"Failed to find the data source: ([\w.]*\w)", text):
            raise InputError(
                f"{place}: Spark knows no format '{absent[1]}'. Correct it, or add its connector to "
                "spark.jars.packages in spark.conf."
            ) from None
        if causes := _BAD_INPUT.findall(text):
            file = re.search(r"while reading file (?:file://)?(\S+?)\.?\s", text)
            condition, message = causes[-1]
            advice = (
                "Correct the row, or set the reader's options (such as sep, quote or multiLine)."
                if condition.startswith("MALFORMED")
                else "Correct the data or the query."
            )
            raise InputError(f"{place}: {f'{file[1]}: ' if file else ''}{_tidy(message)} {advice}") from None
        print(text, file=sys.stderr)
        last_cause = re.findall(r"^(?:Caused by: |: )?([\w.]+(?:Error|Exception): .*)", text, re.MULTILINE)
        raise StepFailed(f"Spark failed: {_tidy(last_cause[-1]) if last_cause else first_line(error)}") from None


def _failure_around_spark(error: Exception, place: str) -> TrimtabError | None:
    """Words a failure of the disk, the memory or a database."""
    causes = java_causes(error)
    text = "\n".join([str(error), *(f"{name}: {message}" for name, message in causes)])
    if full := _OUT_OF_SPACE.search(text):
        print(text, file=sys.stderr)
        # A Python traceback shows that it was one of our writers.
        where = (
            "where the datasets are written. Free some, or choose another place for them."
            if full[1] == "OSError"
            else "for Spark's scratch files. Free some, or set spark.local.dir in spark.conf to a larger disk."
        )
        return StepFailed(f"The disk is full ({full[2]}): there is no room {where}")
    if any(name.endswith("OutOfMemoryError") for name, _ in causes):
        return StepFailed(f"Spark ran out of memory. {_MORE_MEMORY}")
    if "jdbc" not in text.lower():
        return None
    if "No suitable driver" in text or any(name.endswith("ClassNotFoundException") for name, _ in causes):
        return InputError(
            f"{place}: Spark has no JDBC driver for this database. Check options.url and options.driver, and name "
            "the driver's jar in spark.conf, as spark.jars or spark.jars.packages."
        )
    if said := [message for name, message in causes if re.search(r"SQL\w*Exception", name)]:
        if any(name.startswith("java.net.") or "Transient" in name.replace("NonTransient", "") for name, _ in causes):
            return StepFailed(f"{place}: the database did not answer: {_tidy(said[-1])}")
        return InputError(f"{place}: the database says: {_tidy(said[-1])} Check the options, and the user's rights.")
    return None


def account_of_exit(status: int) -> str:
    how = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"ended with status {status}"
    return f"Spark's Java process {how} before its work was done. Run it again. {_MORE_MEMORY}"


def first_line(error: Exception) -> str:
    lines = [line for line in str(error).splitlines() if line.strip() and "error occurred while calling" not in line]
    return _tidy(lines[0] if lines else type(error).__name__)


def _tidy(message: str) -> str:
    message = re.sub(r"^(: )?(\[[\w.]+\] )?| ?SQLSTATE: \w+", "", message.strip())
    return message[:600].rstrip(".; ") + "."
