"""Airflow reads its settings when it is imported, so they are set here, away from the user's own."""

import atexit
import os
import shutil
import tempfile

for name in [name for name in os.environ if name.startswith(("AIRFLOW", "OTEL_", "KUBERNETES_"))]:
    del os.environ[name]
_home = tempfile.mkdtemp(prefix="trimtab-airflow-")
atexit.register(shutil.rmtree, _home, ignore_errors=True)
os.environ.update(
    AIRFLOW_HOME=_home,
    AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT="300",
    AIRFLOW__CORE__LOAD_EXAMPLES="false",
    AIRFLOW__METRICS__OTEL_ON="false",
    AIRFLOW__TRACES__OTEL_ON="false",
    OTEL_SDK_DISABLED="true",
)
