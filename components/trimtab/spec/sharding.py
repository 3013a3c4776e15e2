"""Settings of the shard step."""

from trimtab.spec.section import Section


class Shard(Section):
    """What the shard step leaves besides its plan."""

    write_datasets: bool = False
    """Also writes each shard as a Petastorm dataset of its own, for other trainers. Trimtab's training needs none."""
