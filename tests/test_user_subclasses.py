"""Users' subclasses written for release 1: their imports resolve, and gridfd calls their overrides."""

import inspect
import pkgutil

import pytest
import torch

from gridfd.awareness.agents import Learning, Team
from gridfd.awareness.fusion import WindowFusion
from gridfd.awareness.game import Game
from gridfd.awareness.layers import Layers
from gridfd.run import compose_job

pytestmark = pytest.mark.usefixtures("stub_figures", "share_cache")

# After a rename, a user's override of the released name would be ignored without an error.
RELEASED_MEMBERS = {
    "gridfd.diagnosis.learners.Learner": "inner_loop trained network body head fit loss training_loss noisy "
    "with_noise adapt answer trains_in_steps",
    "gridfd.diagnosis.adaptation.Adapted": "query_logits first_support_loss",  # returned by `adapt`
    "gridfd.diagnosis.learners.Answers": "zero_shot adapted",  # returned by `answer`
    "gridfd.diagnosis.datasets.Dataset": "incidents content trains_on_content",
    "gridfd.fusion.Fusion": "complete fit join view",
    "gridfd.awareness.agents.Agent": "team",
    "gridfd.awareness.agents.Learning": "exploration annealed",
    "gridfd.awareness.agents.Team": "best schedule explore update update_noise uses_autograd",
    "gridfd.awareness.game.Game": "states chain period traits content paired rules",
    "gridfd.awareness.fusion.WindowFusion": "__call__ shared",
    "gridfd.awareness.layers.Layers": "split activations forward gradient descend",
}
REPORT_ACTION_COUNT = 3
AGENT_COUNT = 2
GAME_OVERRIDES = (f"dataset.agents={AGENT_COUNT}", "dataset.channels=4", "dataset.test_slots=200")
AGENT_OVERRIDES = ("agent=dqn", "agent.slots=200", "trainer.max_epochs=1", *GAME_OVERRIDES)


class StaticFaults(Game):
    """Odd channels are always faulty. Only `traits` reveals this, since readings have accuracy 0.5."""

    stay: float
    coupling: float

    def states(self, run, slots):
        return (self.traits()[:, 0] > 0).expand(slots, len(run.seeds), -1)

    def chain(self):
        initial = torch.eye(2)[(self.traits()[:, 0] > 0).long()]
        return torch.eye(2).expand(self.channels, 2, 2), initial, torch.tensor([[False], [True]])

    def traits(self):
        return 1 - 2.0 * (torch.arange(self.channels)[:, None] % 2)


class MajorityVote(WindowFusion):
    def __call__(self, windows):
        return windows.nansum(1, keepdim=True).sign()


class RewardRegression(Learning):
    epsilon: tuple[float, float]

    def team(self, task, features, streams):
        return RewardRegressionTeam(self, Layers([features, 16, REPORT_ACTION_COUNT], AGENT_COUNT, streams))


class RewardRegressionTeam(Team):
    def __init__(self, settings, layers):
        super().__init__()
        self.settings = settings
        self.layers = layers

    def best(self, inputs):
        return self.layers(inputs[:, :, 0].mT).argmax(1)

    def explore(self, inputs, noise, progress):
        return (noise * REPORT_ACTION_COUNT).long()

    def update(self, batch, noise, progress):
        with torch.enable_grad():
            values = self.layers(batch.inputs[:, :, 0].mT).gather(1, batch.actions)
            (gradient,) = torch.autograd.grad((values - batch.rewards).square().mean(), self.layers.weights)
        self.layers.descend(gradient, self.settings.annealed(self.settings.lr, progress), self.settings.tau)


def record_calls(monkeypatch, class_path):
    """Wrap the released methods and properties of a class, and return the set of those not yet called."""
    base_class = pkgutil.resolve_name(class_path)
    uncalled_names = set()

    def wrap_function(name, function):
        def call_and_record(*arguments, **options):
            uncalled_names.discard(name)
            return function(*arguments, **options)

        uncalled_names.add(name)
        return call_and_record

    for name in RELEASED_MEMBERS[class_path].split():
        member = vars(base_class)[name]
        if isinstance(member, property):
            monkeypatch.setattr(base_class, name, property(wrap_function(name, member.fget)))
        elif isinstance(member, staticmethod):
            monkeypatch.setattr(base_class, name, staticmethod(wrap_function(name, member.__func__)))
        elif inspect.isfunction(member):
            monkeypatch.setattr(base_class, name, wrap_function(name, member))
    return uncalled_names


@pytest.mark.parametrize("class_path", RELEASED_MEMBERS)
def test_base_class_keeps_released_import_path_and_members(class_path):
    assert set(RELEASED_MEMBERS[class_path].split()) <= vars(pkgutil.resolve_name(class_path)).keys()


def test_user_agent_game_and_window_fusion_reach_optimum(tmp_path):
    targets = {"agent": "RewardRegression", "dataset": "StaticFaults", "fusion": "MajorityVote"}
    overrides = [f"{group}._target_={__name__}.{name}" for group, name in targets.items()]
    overrides += ["fusion=mean", "dataset.accuracy=0.5", f"output_dir={tmp_path}"]
    _, metrics = compose_job(*AGENT_OVERRIDES, *overrides).run()
    assert metrics["reward/mean"] == metrics["reward/optimum"] == 10


def test_agent_job_calls_released_methods(monkeypatch, tmp_path):
    uncalled_game = record_calls(monkeypatch, "gridfd.awareness.game.Game")
    uncalled_learning = record_calls(monkeypatch, "gridfd.awareness.agents.Learning")
    uncalled_layers = record_calls(monkeypatch, "gridfd.awareness.layers.Layers")
    compose_job(*AGENT_OVERRIDES, f"output_dir={tmp_path}").run()
    assert uncalled_game == {"states", "chain", "paired"}  # `Sensing` overrides these
    assert uncalled_learning == set()
    assert uncalled_layers == {"forward"}  # only the attention critic calls it


def test_learner_job_calls_released_methods(monkeypatch, tmp_path):
    uncalled_names = record_calls(monkeypatch, "gridfd.diagnosis.learners.Learner")
    overrides = "experiment=smoke", "dataset=grid", "learner=cnn", "learner.phasor_noise=0.1"
    compose_job(*overrides, f"output_dir={tmp_path}").run()
    assert uncalled_names == {"loss", "head"}  # `Cnn` overrides `loss`; `head` is for shuffled labels
