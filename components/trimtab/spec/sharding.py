"""Settings of the shard step."""

from trimtab.spec.section import Section


class Shard(Section):
    """What the shard step leaves besides its plan."""
