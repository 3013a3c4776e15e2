"""Ranking metrics, against scikit-learn and against trying every order."""

import itertools

import numpy as np
import pytest
from sklearn.metrics import ndcg_score

from trimtab.metrics.gains import Scored, compared
from trimtab.metrics.ranking import slate_scores
from trimtab.spec.pipeline import Pipeline


def slates(seed, count, most_rows, levels):
    """Few different scores, so that many tie."""
    random = np.random.default_rng(seed)
    slate = random.permutation(np.repeat(np.arange(count), random.integers(1, most_rows, count)))
    return np.column_stack([slate, random.integers(0, 4, len(slate)) / 4, random.integers(0, levels, len(slate))])


def those_that_matter(rows):
    parts = (rows[rows[:, 0] == slate] for slate in np.unique(rows[:, 0]))
    return [(part[:, 1], part[:, 2]) for part in parts if len(set(part[:, 2])) > 1]


@pytest.mark.parametrize(("k", "levels"), [(1, 2), (3, 2), (5, 4), (100, 4)])
def test_ndcg_is_scikit_learns(k, levels):
    rows = slates(k, 40, 12, levels)
    expected = [ndcg_score([relevance], [scores], k=k) for scores, relevance in those_that_matter(rows)]
    assert slate_scores(rows, k).ndcg == pytest.approx(expected)


def test_recall_is_the_mean_over_the_orders_of_tied_rows():
    rows, expected = slates(0, 30, 7, 2), []
    for scores, relevance in those_that_matter(rows):
        orders = [list(o) for o in itertools.permutations(range(len(scores))) if (np.diff(scores[list(o)]) <= 0).all()]
        expected.append(np.mean([relevance[order[:2]].sum() / relevance.sum() for order in orders]))
    assert slate_scores(rows, 2).recall_at_k == pytest.approx(expected)


def test_an_interval_counts_each_slate_as_one_draw():
    from scipy.stats import ttest_rel

    ours = slates(1, 8, 200, 2)
    theirs = np.column_stack([ours[:, 0], np.random.default_rng(2).random(len(ours)), ours[:, 2]])
    ones = np.ones(len(ours))
    found = compared("ndcg", *(Scored(ones, ones, slate_rows=rows, ranked_top=5) for rows in (ours, theirs)), 0.95)
    expected = ttest_rel(slate_scores(ours, 5).ndcg, slate_scores(theirs, 5).ndcg).confidence_interval()
    assert found["interval"] == pytest.approx(list(expected))


def test_a_ranking_metric_needs_groups():
    with pytest.raises(ValueError, match="Add `ranking: COLUMN`"):
        Pipeline(name="p", source=__file__, label="y", task="classification", metric="ndcg")
