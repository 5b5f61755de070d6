"""The loop of the iterative methods. Each item converges independently and then leaves the batch."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from gridfd.tensor.validation import check_integer, check_number


def check_stopping(tol: float, max_iter: int, min_iter: int = 0) -> None:
    """Raise `InputError` unless the stopping criteria are valid.

    Args:
        tol: must be finite and non-negative.
        max_iter: must be an integer of at least `min_iter`.
        min_iter: the smallest number of iterations that the method supports.
    """
    check_number(tol, "tol", 0)
    check_integer(max_iter, "max_iter", min_iter)


class IterativeSolver(ABC):
    """Base class of the solvers. Each tensor attribute, also within a list, must have the items on axis 0."""

    @abstractmethod
    def run_iteration(self) -> None:
        """Update the estimate of every item once."""

    @abstractmethod
    def check_convergence(self, tol: float) -> Tensor:
        """Return which items have converged, (items,). It is called once after each iteration."""

    @abstractmethod
    def get_estimate(self) -> list[Tensor]:
        """Return the components of the current estimate, each (items, ...)."""

    def solve_items(self, tol: float, max_iter: int) -> list[Tensor]:
        """Return each item's estimate at the iteration in which it converged.

        Args:
            tol: passed to `check_convergence`. 0 skips that check and its device synchronization.
            max_iter: the maximum number of iterations.
        """
        results: list[Tensor] = []
        for _ in range(max_iter):
            self.run_iteration()
            if tol == 0:
                continue
            is_converged = self.check_convergence(tol)
            if not is_converged.any():
                continue
            estimate = self.get_estimate()
            if not results:
                results = [component.new_empty(component.shape) for component in estimate]
                active = torch.arange(len(is_converged), device=is_converged.device)
            converged, remaining = is_converged.nonzero()[:, 0], (~is_converged).nonzero()[:, 0]
            for result, component in zip(results, estimate, strict=True):
                result[active[converged]] = component[converged]
            if not len(remaining):
                return results
            active = active[remaining]
            self.select_items(remaining)
        if not results:
            return self.get_estimate()
        for result, component in zip(results, self.get_estimate(), strict=True):
            result[active] = component
        return results

    def select_items(self, indices: Tensor) -> None:
        """Reduce the batch to the items at `indices`."""
        for name, value in list(vars(self).items()):
            if isinstance(value, Tensor):
                setattr(self, name, value.index_select(0, indices))
            elif isinstance(value, list):
                setattr(self, name, [tensor.index_select(0, indices) for tensor in value])


class DecompositionSolver(IterativeSolver):
    """A solver that has converged when its relative error changes by less than `tol`.

    Args:
        energy: the squared norm of the data, (items,).
    """

    def __init__(self, energy: Tensor) -> None:
        self.energy = energy
        self.error = torch.full_like(energy, torch.inf)

    @abstractmethod
    def compute_explained_energy(self) -> Tensor:
        """Return the squared norm of the data minus that of the residual, (items,)."""

    def check_convergence(self, tol: float) -> Tensor:
        previous_error = self.error
        squared_error = 1 - self.compute_explained_energy() / self.energy
        self.error = squared_error.clamp_min(0).sqrt().where(self.energy > 0, 0)
        return (previous_error - self.error).abs() < tol
