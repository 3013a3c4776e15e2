"""A store's MLflow server on loopback, and Chromium with no other address to go to."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from remote.servers import free_ports, listens, server
from support.projects import TRIMTAB
from trimtab.tracking.server import TRAINING_VIEW

_ASSISTANT_WAS_SHOWN = "mlflow.assistant.fab.autoOpenedOnFirstLoad_v1"
_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def chromium(address, width=1440, height=1000):
    """A browser context that refuses every request but those to `address`."""
    program = shutil.which("chromium")
    assert program, "No chromium is on the PATH. Run scripts/ensure-chromium.sh."

    def is_refused(url):
        # MLflow's assistant speaks to services that are not the test's.
        return not url.removeprefix("blob:").startswith(f"{address}/") or "/mlflow/assistant/" in url

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=_FLAGS) as browser:
        context = browser.new_context(
            base_url=address, viewport={"width": width, "height": height}, service_workers="block"
        )
        context.set_default_timeout(120_000)
        context.route(is_refused, lambda route: route.abort())
        yield context


@contextmanager
def mlflow_in_chromium(store):
    [port] = free_ports(1)
    with (
        server([TRIMTAB, "ui", "--store", store, "--port", port], store.parent / "ui.log", lambda: listens(port)),
        chromium(f"http://127.0.0.1:{port}") as context,
    ):
        # As after a first visit, when the assistant's panel has been closed.
        context.add_init_script(f"if (self === top) localStorage.setItem('{_ASSISTANT_WAS_SHOWN}', 'true')")
        yield context


def printed_address(store):
    """The one that `trimtab ui` printed for `mlflow_in_chromium`."""
    return (store.parent / "ui.log").read_text().splitlines()[0].split()[-1]


def open_run(page, mlflow):
    """Returns the run's description, which must show without scrolling. `mlflow` is the summary's entry."""
    page.goto(f"/#/experiments/{mlflow['experiment_id']}/runs/{mlflow['run_id']}{TRAINING_VIEW}")
    link = page.locator(f"a[href*='{mlflow['run_id']}']", has_text="Open the report")
    link.wait_for()
    assert link.bounding_box()["y"] < page.viewport_size["height"] / 2
    return link.locator("xpath=ancestor::div[1]")


def open_report(page, description):
    """Follows the description's link, and returns the frame of MLflow's artifact viewer."""
    link = description.get_by_role("link", name="Open the report")
    link.evaluate("link => link.removeAttribute('target')")  # A new tab would load all of MLflow's pages again.
    link.click()
    report = page.frame_locator("iframe.mlflow-html-iframe")
    report.locator("#lineage").wait_for()
    return report
