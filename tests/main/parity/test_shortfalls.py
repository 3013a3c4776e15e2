"""What parity concludes from given predictions, where the share of the gain in mean loss sees nothing."""

from dataclasses import replace

import numpy as np
import pytest

from trimtab.metrics.scores import Labels
from trimtab.models.predictions import score_rows
from trimtab.parity.comparison import compare
from trimtab.parity.shortfalls import Aspects, Shortfall, Sides
from trimtab.serving.encoder import Encoding
from trimtab.serving.kinds.column import column_of

NUMBER = Encoding([], column_of("y", "number"))
CLASSES = Encoding([], column_of("y", "class", "text", values=["a", "b", "fraud"]), [40_000, 40_000, 400])
SEEDS = pytest.mark.parametrize("seed", range(3))


def regression(seed, ours, rows=4000, slices=None, metric=None, groups=None):
    """The label's spread is 10, and every model errs by 0.3. `ours` adds to that, given a generator."""
    random = np.random.default_rng(seed)
    y = random.normal(0, 10, (rows, 1))
    near = y + random.normal(0, 0.3, y.shape)
    constant, streamed, *references = (
        replace(score_rows(NUMBER, predicted, Labels(y)), groups=groups)
        for predicted in [0 * y, near + ours(random)[:, None], *(near + random.normal(0, 0.02, (3, *y.shape)))]
    )
    comparison = compare(Sides(constant, [streamed], references), Aspects(NUMBER, metric, slices or {}))
    assert comparison.share > 0.99
    return comparison


def rare(seed, rows, frauds, missed):
    """Our model overlooks that share of the frauds, which the references find."""
    random = np.random.default_rng(seed)
    labels = np.r_[np.full(frauds, 2), random.integers(0, 2, rows - frauds)]

    def model(overlooked):
        odds = np.exp(7 * np.eye(3)[labels] + random.normal(0, 0.3, (rows, 3)))
        odds[:overlooked] = [4, 4, 2]
        return score_rows(CLASSES, odds / odds.sum(axis=1, keepdims=True), Labels(labels))

    constant = score_rows(CLASSES, np.tile([0.4975, 0.4975, 0.005], (rows, 1)), Labels(labels))
    return compare(Sides(constant, [model(round(missed * frauds))], [model(0) for _ in range(3)]), Aspects(CLASSES))


def failed(comparison):
    return [(one.part, one.figures()[0]) for one in comparison.shortfalls if one.passed is False]


@SEEDS
def test_a_loss_well_above_the_references_own_is_rejected(seed):
    assert failed(regression(seed, lambda random: random.normal(0, 0.3, 4000))) == [("all rows", "squared_error")]


@SEEDS
def test_one_poor_seed_among_the_references_does_not_let_a_gross_shortfall_pass(seed):
    random = np.random.default_rng(seed)
    y = random.normal(0, 10, (4000, 1))
    constant, ours, *references = (
        score_rows(NUMBER, predicted, Labels(y))
        for predicted in [0 * y, *(y + random.normal(0, error, y.shape) for error in (0.55, 0.55, 0.3, 0.33))]
    )
    comparison = compare(Sides(constant, [ours], references), Aspects(NUMBER))
    assert comparison.passes(0.97) is None and comparison.references_needed(0.97) == 6


@SEEDS
def test_a_real_shortfall_that_is_too_small_to_matter_passes_after_one_fit(seed):
    comparison = regression(seed, lambda random: random.normal(0, 0.06, 40_000), rows=40_000)
    [found] = comparison.shortfalls
    assert found.ours - found.theirs > found.noise and comparison.is_clear_pass(0.97)


@SEEDS
def test_a_declared_slice_that_falls_short_is_named(seed):
    slices = {"north": np.arange(100), "south": np.arange(100, 4000)}
    comparison = regression(seed, lambda random: random.normal(0, 0.4, 4000) * (np.arange(4000) < 100), slices=slices)
    assert failed(comparison) == [("north", "squared_error")]


@SEEDS
def test_the_deciding_metric_is_judged_too(seed):
    comparison = regression(seed, lambda random: random.normal(0, 0.3, 4000), metric="mae")
    assert ("all rows", "mae") in failed(comparison)


@SEEDS
def test_a_rare_class_that_is_missed_is_named(seed):
    comparison = rare(seed, 10_000, 50, missed=0.6)
    assert comparison.share > 0.97 and failed(comparison)[0] == ("class 'fraud'", "recall")
    assert rare(seed, 10_000, 50, missed=0).is_clear_pass(0.97)


@SEEDS
@pytest.mark.parametrize(("frauds", "missed"), [(0, 0), (2, 0), (3, 2 / 3)])
def test_too_few_rows_of_a_class_are_inconclusive(seed, frauds, missed):
    comparison = rare(seed, 2000, frauds, missed)
    assert comparison.passes(0.97) is None and comparison.shortfalls[0].part == "class 'fraud'"


@SEEDS
def test_too_few_rows_or_groups_are_inconclusive(seed):
    assert regression(seed, lambda _: np.zeros(15), rows=15).passes(0.97) is not True
    assert regression(seed, lambda _: np.zeros(4000), groups=np.arange(4000) % 15).passes(0.97) is None
    assert regression(seed, lambda _: np.zeros(4000), groups=np.arange(4000) % 50).passes(0.97)


@SEEDS
def test_equal_models_pass_with_hundreds_of_small_classes(seed):
    random, names = np.random.default_rng(seed), [f"c{index}" for index in range(200)]
    encoding, labels = Encoding([], column_of("y", "class", "text", values=names), [80] * 200), np.arange(2000) % 200
    shared = 3 * np.eye(200)[labels] + random.normal(size=(2000, 200))
    odds = np.exp([0 * shared, *(shared + random.normal(0, 0.3, (4, 2000, 200)))])
    constant, ours, *references = (score_rows(encoding, o / o.sum(axis=1)[:, None], Labels(labels)) for o in odds)
    assert compare(Sides(constant, [ours], references), Aspects(encoding)).passes(0.97)


def test_a_slice_that_is_one_group_is_judged_by_its_rows():
    groups, slices = np.arange(4000) // 100, {"first": np.arange(100)}
    assert regression(0, lambda _: np.zeros(4000), groups=groups, slices=slices).passes(0.97)
    worse = regression(0, lambda random: random.normal(0, 0.4, 4000) * (groups == 0), groups=groups, slices=slices)
    assert failed(worse) == [("first", "squared_error")]


def test_beside_references_with_no_error_a_worse_model_has_a_lower_quality():
    found = Shortfall("all rows", "accuracy", 0.015, 0.0, 1000, 0.005, 0.001, 0.0, False, 0.015, 0.1)
    assert found.quality_at(0.03) < found.quality < found.quality_at(0.0) == 1
