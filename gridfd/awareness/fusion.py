"""Window fusions: they convert an (agents, channels, slots) window of readings to observations."""

from abc import abstractmethod
from typing import Annotated, ClassVar

from pydantic import Field, PositiveInt
from torch import Tensor

from gridfd.fusion.completion import CompletionSettings
from gridfd.tensor import cp_als, cp_to_tensor, halrtc, tucker, tucker_to_tensor
from gridfd.utils.settings import Settings


class WindowFusion(Settings):
    """Base class of the window fusions.

    Attributes:
        shared: whether every agent observes all planes. Otherwise there must be one plane per agent.
    """

    shared: ClassVar[bool] = True

    @abstractmethod
    def __call__(self, windows: Tensor) -> Tensor:
        """Fuse each window independently, since later windows contain the future of earlier ones.

        Args:
            windows: (windows, agents, channels, slots), NaN for a lost reading.

        Returns:
            (windows, planes, channels, slots), finite.
        """


class AllReadings(WindowFusion):
    """Every agent observes the readings of all agents. A lost reading is 0."""

    def __call__(self, windows: Tensor) -> Tensor:
        return windows.nan_to_num(0.0)


class OwnReadings(AllReadings):
    """Each agent observes only its local readings."""

    shared = False


class MeanReading(WindowFusion):
    """The mean over the agents. A lost reading counts as 0."""

    def __call__(self, windows: Tensor) -> Tensor:
        return windows.nansum(1, keepdim=True) / windows.shape[1]


class CpWindow(WindowFusion):
    """The CP reconstruction of the window, without completion. A lost reading counts as 0."""

    rank: Annotated[int, Field(ge=1, le=256)]
    max_iter: PositiveInt

    def __call__(self, windows: Tensor) -> Tensor:
        factors = cp_als(windows.nan_to_num(0.0), self.rank, batch_dims=1, tol=0, max_iter=self.max_iter)
        return cp_to_tensor(factors)


class TuckerWindow(WindowFusion):
    """The Tucker reconstruction of the window, after completion by HaLRTC.

    Attributes:
        ranks: for the agent, channel and slot modes. None leaves a mode uncompressed.
        completion: the settings of HaLRTC.
        average_if_opposed: use the mean over the agents where their rank-1 factor has mixed signs,
            which happens when the readings are too noisy to determine it.
    """

    ranks: tuple[PositiveInt | None, PositiveInt | None, PositiveInt | None]
    completion: CompletionSettings
    average_if_opposed: bool = False

    def __call__(self, windows: Tensor) -> Tensor:
        completed = halrtc(windows, batch_dims=1, tol=0, **self.completion.model_dump())
        ranks = [rank and min(rank, size) for rank, size in zip(self.ranks, windows.shape[1:], strict=True)]
        core, factors = tucker(completed, ranks, batch_dims=1, max_iter=0)
        reconstruction = tucker_to_tensor(core, factors)
        if self.ranks[0] != 1:
            return reconstruction
        # At rank 1 the agents' planes are proportional, so one plane suffices.
        plane = reconstruction.mean(1, keepdim=True)
        if not self.average_if_opposed:
            return plane
        signs_agree = (factors[0] > 0).all(1)[..., None, None]
        return plane.where(signs_agree, completed.mean(1, keepdim=True))
