"""Classes from outside the package, which fail on request or record their training."""

import signal
from pathlib import Path

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from gridfd.awareness.fusion import MeanReading
from gridfd.diagnosis.learners import Maml

# The overrides for a job with `FailingFusion`, which also needs `+fusion.failure=...`.
FAILING_JOB = (
    "experiment=smoke",
    "agent=dqn",
    "fusion=mean",
    "fusion._target_=tests.run.user_components.FailingFusion",
)


class FailingFusion(MeanReading):
    """Fails as `failure` says. An exception is raised only until the file `fixed` exists."""

    failure: str

    def __call__(self, windows):
        if self.failure == "kill":
            signal.raise_signal(signal.SIGKILL)
        if self.failure == "exit":
            raise SystemExit(0)
        if self.failure == "keyboard interrupt":
            raise KeyboardInterrupt
        if self.failure == "exception" and not Path("fixed").exists():
            raise ZeroDivisionError("a bug in user code")
        return super().__call__(windows)


class GradientRecordingMaml(Maml):
    """Saves the task count and the gradient of each process at the first optimizer step."""

    def loss(self, network, tasks):
        rank = torch.distributed.get_rank() if torch.distributed.is_initialized() else "single"
        if not hasattr(network, "has_hook"):
            network.has_hook = True

            def save_gradient(optimizer, *_):
                parameters = optimizer.param_groups[0]["params"]
                gradient = torch.cat([parameter.grad.flatten() for parameter in parameters])
                torch.save((len(tasks.query.labels), gradient), f"gradient-{rank}.pt")
                hook.remove()

            hook = register_optimizer_step_pre_hook(save_gradient)
        return super().loss(network, tasks)
