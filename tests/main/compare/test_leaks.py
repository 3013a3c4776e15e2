"""Leaks in a series, whose present value always explains most of its next one."""

import numpy as np
import pyarrow as pa
import pytest

from trimtab.compare.leaks import find_leaks


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("is_split_by_time", [True, False])
def test_a_series_present_value_is_no_leak_and_its_next_one_is(seed, is_split_by_time):
    random = np.random.default_rng(seed)
    level = 300 * np.sin(np.arange(10_001) / 100) + random.normal(0, 10, 10_001).cumsum() / 2
    hours = np.arange(9000, 10_000) if is_split_by_time else random.choice(10_000, 1000, replace=False)
    features = {"now": pa.array(level[hours]), "next": pa.array(level[hours + 1] * 1.8 + 32)}
    label, times = pa.array(level[hours + 1]), [pa.array(hours * 3600, pa.timestamp("s"))]
    assert [leak["column"] for leak in find_leaks(features, label)] == ["next", "now"]
    assert [leak["column"] for leak in find_leaks(features, label, times)] == ["next"]
