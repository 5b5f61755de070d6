"""A baseline without training: a relay's phase selector, and a lookup table of root-cause alarms."""

from collections.abc import Callable
from functools import partial
from typing import ClassVar

import torch
from pydantic import PositiveFloat
from torch import Tensor
from torch.nn.functional import one_hot, pad

from gridfd.comms.alarms import ROOT_ALARMS, CommFault
from gridfd.comms.features.site_features import get_feature_column
from gridfd.diagnosis.adaptation import task_logits
from gridfd.diagnosis.encodings import Inputs
from gridfd.diagnosis.learners.base import Answers, Learner, Widths
from gridfd.diagnosis.networks import Network, PreprocessedNetwork
from gridfd.diagnosis.networks.image_pooling import decode_top_alarms
from gridfd.diagnosis.targets import TARGETS
from gridfd.diagnosis.tasks import Examples, Tasks
from gridfd.errors import InputError
from gridfd.grid.faults import LABELS, NO_FAULT
from gridfd.grid.features.phase_features import compute_phase_features, decode_phasor_changes
from gridfd.grid.window import SAMPLES, SAMPLES_PER_CYCLE

# Labels by the 60-degree sector of the angle between the negative sequence and the positive-sequence change.
# Phase A, B or C is the only faulted phase in sectors 0 to 2, and the only healthy one in sectors 3 to 5.
_UNGROUNDED_LABELS = [LABELS.index(label) for label in ("AG", "BG", "CG", "BC", "AC", "AB")]
_GROUNDED_LABELS = [LABELS.index(label) for label in ("AG", "BG", "CG", "BCG", "ACG", "ABG")]
# Nominal values at which the pipeline accepts the rule's label, unless a record has no pre-fault data.
_SELECTED_PROBABILITY = 0.92
_NO_FAULT_PROBABILITY = 0.08
_MIN_PROBABILITY = 1e-9
_MIN_CURRENT_COVERAGE = 0.5  # the fraction of current samples below which the voltages are used
_ACTIVATION_THRESHOLD = 0.5  # above which a decoded alarm, from 0 to 1, is active
_LOGITS_PER_PRIORITY = 10.0


class PhaseSelector(Network):
    """Classifies the line end with the largest change, by its currents or else by its voltages."""

    def __init__(self, rule: RuleLearner) -> None:
        super().__init__()
        self.named = True
        self.rule = rule

    def forward(self, inputs: Inputs) -> Tensor:
        voltage, current = decode_phasor_changes(inputs.rows)
        uses_current = current.coverage > _MIN_CURRENT_COVERAGE
        line_to_line = torch.where(uses_current[..., None], current.line_to_line, voltage.line_to_line)
        zero_sequence = torch.where(uses_current, current.zero_sequence, voltage.zero_sequence)
        current_ratio = current.magnitude / self.rule.current_pickup
        pickup_ratio = torch.where(uses_current, current_ratio, voltage.magnitude / self.rule.voltage_pickup)
        labels = self._select_labels(line_to_line, zero_sequence).masked_fill(pickup_ratio < 1, NO_FAULT)
        end_index = pickup_ratio.masked_fill(~inputs.present, -torch.inf).argmax(-1, keepdim=True)
        selection = one_hot(labels.gather(-1, end_index)[..., 0], len(LABELS))
        probabilities = _SELECTED_PROBABILITY * selection + _MIN_PROBABILITY
        probabilities[..., NO_FAULT] += _NO_FAULT_PROBABILITY
        return probabilities.log()

    def _select_labels(self, line_to_line: Tensor, zero_sequence: Tensor) -> Tensor:
        # A line-to-line change is sqrt(3) |I1 - I2| of the third phase, so the three give |I1| and |I2|.
        power = line_to_line.square() / 3
        mean_power = power.mean(-1)
        cosines = mean_power[..., None] - power
        product = (cosines.square().sum(-1) / 6).sqrt()
        difference = (mean_power.square() - 4 * product.square()).clamp_min(0).sqrt()
        positive, negative = (((mean_power + sign * difference) / 2).sqrt() for sign in (1, -1))
        sector = torch.cat([cosines, -cosines], -1).argmax(-1)
        is_grounded = zero_sequence > self.rule.earth_share * positive
        is_balanced = (negative < self.rule.balance_share * positive) & ~is_grounded
        labels = sector.new_tensor([_UNGROUNDED_LABELS, _GROUNDED_LABELS])[is_grounded.long(), sector]
        return labels.masked_fill(is_balanced, LABELS.index("ABC"))


class RootAlarmLookup(Network):
    """Predicts the fault type or the site of the active root-cause alarm with the highest priority.

    Args:
        decode_alarms: maps input rows to (..., sites, len(ROOT_ALARMS)) activations from 0 to 1.
        predicts_site: whether the classes are sites.
    """

    def __init__(self, decode_alarms: Callable[[Tensor], Tensor], *, predicts_site: bool) -> None:
        super().__init__()
        self.named = True
        self.decode_alarms = decode_alarms
        self.predicts_site = predicts_site

    def forward(self, inputs: Inputs) -> Tensor:
        is_active = (self.decode_alarms(inputs.rows) > _ACTIVATION_THRESHOLD) & inputs.present[..., None]
        priorities = is_active * torch.arange(len(ROOT_ALARMS), 0, -1, device=is_active.device)
        if self.predicts_site:
            scores = priorities.amax(-1)
        else:
            alarm_faults = one_hot(priorities.new_tensor(list(ROOT_ALARMS.values())), len(CommFault))[:, 1:]
            scores = (priorities.amax(-2)[..., None] * alarm_faults).amax(-2)
        # Class 0, no fault, scores above every class without an active alarm.
        return _LOGITS_PER_PRIORITY * pad(scores.to(inputs.rows.dtype), (1, 0), value=0.5)


def _convert_image_to_phasors(inputs: Inputs, columns: slice) -> Inputs:
    """Undo an image's per-channel scaling, given that all channels had equal amplitude before inception."""
    channels = inputs.rows[..., columns].reshape(*inputs.rows.shape[:-2], 1, 6, SAMPLES)
    std, mean = torch.std_mean(channels[..., : 2 * SAMPLES_PER_CYCLE], -1, keepdim=True)
    waveforms = (channels - mean) / std  # NaN for an all-zero channel
    features = compute_phase_features(waveforms, waveforms.isfinite())
    return Inputs(features, inputs.present[..., :1], inputs.context)


class RuleLearner(Learner):
    """Selects phases by superimposed sequence components, as a distance relay does, and looks up alarms."""

    trains_in_steps: ClassVar[bool] = False

    current_pickup: PositiveFloat
    voltage_pickup: PositiveFloat
    earth_share: PositiveFloat
    balance_share: PositiveFloat

    # Unused: nothing is trained or adapted.
    width: Widths = Widths(grid=1, comms=1)
    lr: float = 1.0
    weight_decay: float = 0.0
    phasor_noise: float = 0.0
    inner_steps: int = 1
    inner_lr: float = 1.0

    def network(self, examples: Examples, shuffled_labels: int | None) -> Network:
        side, classes = TARGETS[examples.target]
        if side not in examples.parts or examples.classes != classes:
            raise InputError(
                f"learner: rule needs {side} features with the standard classes of {examples.target}, "
                "and a fusion other than cp or paper"
            )
        columns = examples.parts[side]
        is_image = examples.layout == "image"
        if side == "grid":
            transforms = [partial(_convert_image_to_phasors, columns=columns)] if is_image else []
            return PreprocessedNetwork(transforms, PhaseSelector(self))

        def decode_alarms(rows: Tensor) -> Tensor:
            if is_image:
                return decode_top_alarms(rows[..., columns])[..., list(ROOT_ALARMS)]
            return rows[..., columns][..., list(map(get_feature_column, ROOT_ALARMS))]

        return RootAlarmLookup(decode_alarms, predicts_site=classes is None)

    def answer(self, network: Network, tasks: Tasks) -> Answers:
        logits = task_logits(network, network, tasks.query.inputs, tasks)
        return Answers(logits, logits)
