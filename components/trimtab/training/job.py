"""What the train step hands its workers. It needs no TensorFlow."""

from typing import Literal

from pydantic import BaseModel

from trimtab.serving.encoder import Encoding
from trimtab.serving.recipe import Recipe
from trimtab.spec.training import Train
from trimtab.store.location import Location

JOB_FILE = "job.json"


class Job(BaseModel):
    format: Literal[1] = 1
    datasets: str
    """Relative to the job's folder's run, so a run folder can be moved."""
    encoding: Encoding
    recipes: list[Recipe]
    settings: Train
    shards: int
    workers: int
    seed: int

    @classmethod
    def load(cls, folder: Location) -> "Job":
        return cls.model_validate_json((folder / JOB_FILE).read_bytes())

    def save(self, folder: Location) -> None:
        (folder / JOB_FILE).write_json(self.model_dump(mode="json"))

    def split(self, folder: Location, name: str) -> Location:
        return folder.parent.parent / self.datasets / name

    def shards_of(self, worker: int) -> range:
        return range(worker, self.shards, self.workers)


def weights_file(folder: Location, model_name: str) -> Location:
    return folder / "weights" / f"{model_name}.npz"
