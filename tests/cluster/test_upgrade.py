"""A release of version 0.3.0, with a run behind it, is upgraded to this code."""

import os
from pathlib import Path

from cluster.fixtures import new_namespace
from cluster.release import CHART, NAME, Release


def test_an_upgrade_from_the_last_release_keeps_its_runs_models_and_passwords(namespace, pytestconfig):
    with new_namespace(pytestconfig) as space:
        release, old_chart = Release(space), Path(os.environ["CLUSTER_DIR"], "released/helm/trimtab")
        release.deploy("install", "--set", "image.tag=released", chart=old_chart)
        release.copy_data()
        space.wait_for_success(release.start_run("churn", "before"))
        first = release.summaries()["before"]
        assert "yardsticks" not in first, "It was not the last release that ran"
        account, registered = release.credentials(), release.registered(first)

        # These values lack every key that the chart has gained since.
        space.helm("upgrade", NAME, CHART, "--wait", "--reuse-values", "--set", "image.tag=dev")
        assert (release.registered(first), release.summaries()) == (registered, {"before": first})
        # The one account of that release is now the administrator's, and the runs have one with fewer rights.
        assert release.administrator() == account != release.credentials()
        assert release.registered(first, account) == registered
        assert space.get("deployment", f"{NAME}-sweeper")["status"]["readyReplicas"] == 1

        space.wait_for_success(release.start_run("churn", "after"))
        second = release.summaries()["after"]
        assert (second["mlflow"]["registered_version"], second["comparison"]["champion_version"]) == (2, 1)
        assert second["mlflow"]["promotion"]["outcome"] != "incomparable"
