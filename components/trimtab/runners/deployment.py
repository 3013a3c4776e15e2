"""What the Helm chart provides on a cluster, by the names that orchestrators use to find it."""

from dataclasses import dataclass

from trimtab import __version__
from trimtab.spec.graph import Step
from trimtab.spec.pods import USER_ID

SCAN = Step("scan", "Scans any dataset or model.", (), "tensorflow")
"""`trimtab scan` as a task. It is in no run's graph, and whether it gets a model shows only once it runs."""


@dataclass(frozen=True)
class Deployment:
    registry: str
    """What comes before `/trimtab-light`, `/trimtab-spark` and `/trimtab-tensorflow` in the images' names."""
    tag: str = __version__
    release: str = "trimtab"
    namespace: str = "trimtab"
    store_volume: bool = True
    """False where the store is an object store, so that there is no volume to mount."""
    claim: str | None = None
    """The chart's `store.volume.existingClaim`, if it has one."""
    user_id: int | None = USER_ID
    """The chart's `userId`, for Airflow's pods. None leaves it to the platform, as OpenShift needs."""

    def image(self, step: Step) -> str:
        return f"{self.registry}/trimtab-{step.needs}:{self.tag}"

    @property
    def service_account(self) -> str:
        """May run the workers' Job, and fence it."""
        return f"{self.release}-runner"

    @property
    def config_map(self) -> str:
        """`TRIMTAB_STORE`, `TRIMTAB_DATA`, `MLFLOW_TRACKING_URI` and the settings for workers."""
        return f"{self.release}-env"

    @property
    def secret(self) -> str:
        """The runs' MLflow account, and any keys for S3."""
        return f"{self.release}-credentials"

    @property
    def store_claim(self) -> str:
        return self.claim or f"{self.release}-store"
