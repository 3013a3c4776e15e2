"""How well a model orders the rows of each slate: those that share a value of `ranking.group`.

Scoring holds 24 bytes for each held-out row. Each slate counts once, whatever its rows and weights.
"""

from typing import NamedTuple

import numpy as np

from trimtab.serving import Array, Encoding
from trimtab.serving.encoder import positive_class


class SlateScores(NamedTuple):
    """An entry for each slate whose order matters, which it does not where all its rows are equally relevant."""

    first_rows: Array
    """The same under any scores."""
    ndcg: Array
    recall_at_k: Array


def ranked_rows(encoding: Encoding, predicted: Array, labels: Array, slates: Array) -> Array:
    """(rows, 3): each row's slate, the model's score, and the row's relevance. `labels` are as fed."""
    if encoding.is_classification:
        positive = positive_class(encoding)
        return np.column_stack([slates, predicted[:, positive], labels == positive])
    relevance = encoding.label.own_units(labels.astype(np.float64))[:, 0]
    # A label of 0 that was standardised in float32 does not come back as exactly 0.
    relevance = np.where(relevance > 1e-6 * (encoding.label.spread + relevance.max(initial=0)), relevance, 0)
    return np.column_stack([slates, predicted[:, 0], relevance])


def slate_scores(rows: Array, k: int) -> SlateScores:
    """`rows` is as `ranked_rows` gives it. Rows with equal scores count as the mean over all their orders."""
    slates, scores, relevance = rows.T
    order, ideal = np.lexsort((-scores, slates)), np.lexsort((-relevance, slates))
    _, firsts, slate_of, sizes = np.unique(slates[order], return_index=True, return_inverse=True, return_counts=True)
    places = np.arange(len(rows)) - firsts[slate_of]
    is_shown = places < k
    discounts = is_shown / np.log2(places + 2)
    tie_of = np.cumsum((places == 0) | (scores[order] != np.roll(scores[order], 1))) - 1
    gains = (np.bincount(tie_of, relevance[order]) / np.bincount(tie_of))[tie_of]
    best = relevance[ideal]
    matters = best[firsts] > best[firsts + sizes - 1]

    def share(got: Array, possible: Array) -> Array:
        return np.asarray(np.bincount(slate_of, got)[matters] / np.bincount(slate_of, possible)[matters])

    return SlateScores(
        ideal[firsts[matters]], share(gains * discounts, best * discounts), share(gains * is_shown, best)
    )
