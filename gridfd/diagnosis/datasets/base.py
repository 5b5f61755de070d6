"""The dataset interface."""

from typing import Any, ClassVar, Literal

from pydantic import PositiveInt

from gridfd.diagnosis.incidents import Incidents
from gridfd.utils.cache import Cache
from gridfd.utils.settings import Seed, Settings

SPLITS = ("train", "val", "test")


class Installations(Settings):
    """The number of installations in each split."""

    train: PositiveInt
    val: PositiveInt
    test: PositiveInt


class Dataset(Settings):
    """A source of labelled incidents in three splits."""

    targets: ClassVar[tuple[str, ...]]

    encoding: Literal["physical", "detailed", "image"]
    seed: Seed  # also seeds the validation and test episodes
    # `experiment=smoke` sets these for every dataset. One that simulates nothing ignores them.
    installations: Any = None
    incidents_each: Any = None

    def incidents(self, split: str, cache: Cache) -> Incidents:
        """Return the incidents of one split.

        Args:
            split: one of `SPLITS`.
            cache: for results that are expensive to compute.
        """
        raise NotImplementedError

    def content(self) -> Any:
        """Return the external data that the incidents depend on. It is part of a job's identity.

        Raises:
            InputError: the data is unusable.
        """
        return None

    @property
    def trains_on_content(self) -> bool:
        """Whether the user's incidents are divided among all three splits."""
        return False
