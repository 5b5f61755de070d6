"""The job that trains agents."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from gridfd.awareness.agents import Agent
from gridfd.awareness.agents.trainer import AgentTrainer
from gridfd.awareness.fusion import WindowFusion
from gridfd.awareness.game import Game
from gridfd.errors import InputError
from gridfd.report.plots.job_figures import plot_reward_curves
from gridfd.training.agent_module import TRAINER_OPTIONS, AgentModule
from gridfd.training.jobs.base import PreparedJob, TrainingJob
from gridfd.training.trainers import TrainerFactory
from gridfd.utils.atomic_write import write_atomically
from gridfd.utils.results import CURVES_FIGURE


class AwarenessJob(TrainingJob):
    """Trains and evaluates the agents of `seeds` consecutive seeds together, on one device."""

    trainer_options = TRAINER_OPTIONS

    seeds: Annotated[int, Field(ge=1, le=1024, strict=True)]
    dataset: Game
    fusion: WindowFusion
    agent: Agent

    def get_components(self) -> tuple[Any, ...]:
        return self.dataset, self.fusion, self.agent

    def create_training(self) -> AgentTrainer:
        """Return a trainer with untrained agents for all the seeds."""
        return AgentTrainer(self.dataset, self.fusion, self.agent, range(self.seed, self.seed + self.seeds))

    def prepare_module(self, trainers: TrainerFactory) -> PreparedJob:
        if trainers.process_count > 1:
            raise InputError(
                f"trainer.devices: agents train on one device, not {trainers.process_count}; "
                "use seeds=N or a sweep"
            )
        module = AgentModule(self.create_training(), trainers.reference_trainer.max_epochs or 1)
        if self.checkpoint:
            self.load_weights(module)
        return PreparedJob(module, None, needs_training=not self.checkpoint)

    def write_outputs(self, module: AgentModule, directory: Path) -> dict[str, float]:
        self.write_model(directory, module, {})
        training_curve = module.get_reward_curve("train")
        if training_curve.slots:
            with write_atomically(directory / CURVES_FIGURE) as path:
                plot_reward_curves(training_curve, module.get_reward_curve("val")).savefig(path)
        return module.metrics
