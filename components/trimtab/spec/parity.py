"""Settings of the parity check."""

from pydantic import Field, PositiveInt

from trimtab.spec.section import Section


class Parity(Section):
    """The check of the best model against plain in-memory `fit`."""

    enabled: bool = True
    """`false` skips the check."""
    min_share: float = Field(default=0.97, gt=0, le=1)
    """Rejects the run below this share of the in-memory gain, less the measured noise."""
    max_rows: PositiveInt = 500_000
    """The most rows of a split that the reference holds in memory at once."""
    max_bytes: PositiveInt = 1_000_000_000
    """The same limit, in bytes of decoded rows."""
    max_fit_rows: PositiveInt = 5_000_000
    """A training split up to this size is fitted whole, in parts. A larger one is judged on a sample of `max_rows`."""
