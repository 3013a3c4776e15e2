"""Judges a streamed model against in-memory references, from each model's results on each held-out row.

One fit is enough for a share of at least `min_share`. Below that, three seeds measure the noise, and the bar falls by
as much; noise of over 25% leaves the verdict open. A close call gets six seeds. A reference that does not beat the
constant by two standard errors gives no share.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from trimtab.metrics.gains import LOSS, measured
from trimtab.parity.shortfalls import Aspects, Shortfall, Sides, find_shortfalls, mean_of

REFERENCES, _REFERENCES_FOR_A_CLOSE_CALL = 3, 6
_MOST_USEFUL_NOISE = 0.25
_MOST_BETWEEN_SEEDS = 0.12
"""Twice the most that fits have been seen to differ in their share, which is where the signal is weak."""


@dataclass(frozen=True)
class Comparison:
    constant_loss: float
    streamed_loss: float
    reference_losses: list[float]
    share: float | None
    """Of the references' gain over a constant prediction. None where they gained nothing that can be measured.

    Minus infinity where the model's own loss is not finite.
    """
    noise: float
    """Two standard deviations of the share: between the references' seeds, and from the validation rows' sampling."""
    shortfalls: list[Shortfall] = field(default_factory=list)
    """Of every part that was looked at, the gravest first."""
    is_expected: bool = False
    """True where the references' figures are not measured on these rows, but derived from other fits."""

    def passes(self, min_share: float) -> bool | None:
        results = [self.share_passes(min_share), *(shortfall.passed for shortfall in self.shortfalls)]
        return False if False in results else None if None in results else True

    def share_passes(self, min_share: float) -> bool | None:
        if self.share is None:
            return None
        if self.share >= min_share:
            return True
        if self.share < min_share - self.noise:
            return False
        return True if self.noise <= _MOST_USEFUL_NOISE else None

    def is_clear_pass(self, min_share: float) -> bool:
        """Noise could only lower the bar, so more references need not be trained to measure it."""
        has_none = not any(shortfall.is_close or not shortfall.passed for shortfall in self.shortfalls)
        return self.share is not None and self.share >= min_share and has_none

    def is_far_behind(self, min_share: float) -> bool:
        """By more than any other seed would make up, so that one fit is enough to tell."""
        is_gross = any(shortfall.passed is False and shortfall.is_gross for shortfall in self.shortfalls)
        return is_gross or self.share_passes(min_share - _MOST_BETWEEN_SEEDS) is False

    @property
    def has_close_calls(self) -> bool:
        return any(shortfall.is_close for shortfall in self.shortfalls)

    def against(self, loss: float) -> "Comparison":
        """With this loss in place of the references'."""
        gain = self.constant_loss - loss
        share = (self.constant_loss - self.streamed_loss) / gain if gain > 0 else None
        shortfalls = _gravest_first(self.shortfalls)
        return replace(self, reference_losses=[loss], share=share, shortfalls=shortfalls, is_expected=True)

    def needs_more_rows(self, min_share: float) -> bool:
        """True if the verdict is open, or passes only because a shortfall that would matter may be chance."""
        passed = self.passes(min_share)
        return passed is None or (passed and any(shortfall.matters for shortfall in self.shortfalls))

    def references_needed(self, min_share: float) -> int:
        """Three seeds measure their own spread poorly, so a verdict that hangs on it gets more."""
        if self.is_clear_pass(min_share):
            return 1
        if any(shortfall.passed is False for shortfall in self.shortfalls):
            return REFERENCES
        is_close = self.has_close_calls
        if self.share is not None and self.share_passes(min_share) is False:
            is_close = self.share >= min_share - 2 * self.noise
        return _REFERENCES_FOR_A_CLOSE_CALL if is_close else REFERENCES


def compare(sides: Sides, aspects: Aspects | None) -> Comparison:
    """A reference that diverged is left out. With no `aspects`, only the share of the gain is judged."""
    sides = replace(sides, references=[scored for scored in sides.references if measured(LOSS, scored)])
    ours, references = (
        [one for scored in side if (one := measured(LOSS, scored))] for side in (sides.ours, sides.references)
    )
    rows, constant, means = sides.constant, measured(LOSS, sides.constant), [one.value for one in references]
    streamed = mean_of(ours) if len(ours) == len(sides.ours) else None
    known = constant.value if constant else math.nan, streamed.value if streamed else math.nan, means
    if not (references and constant):
        return Comparison(*known, None, 0.0)
    reference = mean_of(references)
    gain = constant.value - reference.value
    if not gain > 2 * rows.standard_error(constant.influence - reference.influence):
        return Comparison(*known, None, 0.0)
    if not streamed:
        return Comparison(*known, -math.inf, 0.0)
    between_seeds = float(np.std(means, ddof=1)) if len(means) > 1 else 0.0
    noise = 2 * math.hypot(between_seeds, rows.standard_error(streamed.influence - reference.influence)) / gain
    shortfalls = _gravest_first(find_shortfalls(sides, aspects)) if aspects else []
    return Comparison(*known, (constant.value - streamed.value) / gain, noise, shortfalls)


def _gravest_first(shortfalls: list[Shortfall]) -> list[Shortfall]:
    return sorted(shortfalls, key=lambda one: ([False, None, True].index(one.passed), one.quality))
