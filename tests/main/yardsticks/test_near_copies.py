"""Rows that were made from other rows are found, and rows that only resemble each other are not."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from sklearn import datasets
from sklearn.neighbors import NearestNeighbors

from trimtab.yardsticks.near_copies import near_copies, overlapping_share

pytestmark = pytest.mark.parametrize("seed", range(3))


def found(x, y, seed):
    held = np.random.default_rng(seed).random(len(x)) < 0.1
    return near_copies((x[~held], y[~held]), (x[held], y[held]), has_classes=y.dtype.kind == "i")


@pytest.mark.parametrize("how", ["jittered", "interpolated"])
def test_an_oversampled_class_is_named(how, seed):
    random = np.random.default_rng(seed)
    common, rare, origins = (
        random.normal(size=(3000, 8)),
        random.normal(0.3, 1, (150, 8)),
        random.integers(150, size=2850),
    )
    if how == "jittered":
        made = rare[origins] + random.normal(0, 0.05, (2850, 8))
    else:
        others = NearestNeighbors().fit(rare).kneighbors()[1][origins, random.integers(5, size=2850)]
        made = rare[origins] + random.random((2850, 1)) * (rare[others] - rare[origins])
    copies = found(np.float32(np.r_[common, rare, made]), np.repeat([0, 1], 3000), seed)
    assert (copies.how, copies.class_id) == (how, 1) and copies.share > 0.5
    assert found(np.float32(np.r_[common, rare]), np.repeat([0, 1], [3000, 150]), seed) is None


def test_repeated_measurements_of_one_subject_are_found(seed):
    random = np.random.default_rng(seed)
    subjects, labels = np.repeat(random.normal(size=(500, 6)), 6, axis=0), np.repeat(random.normal(size=500), 6)
    assert found(subjects + random.normal(0, 0.02, subjects.shape), labels, seed).class_id is None


def test_ordinary_tables_have_none(seed):
    curve, along = datasets.make_s_curve(3000, random_state=seed)
    for x, y in (
        datasets.load_breast_cancer(return_X_y=True),
        datasets.load_diabetes(return_X_y=True),
        datasets.make_blobs(3000, 5, centers=100, cluster_std=0.01, random_state=seed),
        datasets.make_friedman1(3000, 5, random_state=seed),
        (curve, along),
        (np.c_[along, 2 * along, np.sin(along)], (along > 0).astype(int)),
    ):
        assert found(x, y, seed) is None


def test_windows_overlap_only_where_they_share_values(seed):
    random = np.random.default_rng(seed)
    series = random.normal(size=40_000).cumsum()

    def share(windows):
        windows = random.permutation(windows)
        return overlapping_share(windows[100:], windows[:100])

    assert share(sliding_window_view(series, 24)[::6]) > 0.9
    assert share(sliding_window_view(series, 24)[::24]) == 0
    assert share(random.integers(2, size=(2000, 24)).astype(float)) == 0
