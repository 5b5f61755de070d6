"""Adaptation of a grid model to labelled records, and its cross-validation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gridfd.diagnosis.model import GridModel
from gridfd.diagnosis.pipeline.fault_detection import FaultDetector
from gridfd.diagnosis.pipeline.fault_measurement import MIN_CONFIDENCE
from gridfd.diagnosis.splitting import cross_validate
from gridfd.diagnosis.tasks import LabelledBatch
from gridfd.errors import InputError, prefix_errors
from gridfd.grid.analysis.preprocessing import BayWaveforms, RecordPreprocessor
from gridfd.grid.analysis.segmentation import Disturbance, cut_disturbance_window
from gridfd.grid.faults import LABELS
from gridfd.grid.features.phasor_fit import EARLY_FAULT_SPAN
from gridfd.grid.labels import LabelledRecord
from gridfd.grid.reading import read_record

MAX_FOLDS = 50  # bounds the run time of cross-validation
_MIN_FAULT_COVERAGE = 0.6  # the fraction of `EARLY_FAULT_SPAN` with samples that a phasor fit needs


class RecordExample(NamedTuple):
    """A labelled record, reduced to the window that its label refers to."""

    detector: FaultDetector
    window: NDArray  # (6, SAMPLES)
    label: str
    event: str

    @classmethod
    def from_waveforms(
        cls, waveforms: BayWaveforms, label: str, event: str, model: GridModel, onset_s: float | None = None
    ) -> RecordExample:
        """Cut the labelled window from `waveforms`.

        Args:
            waveforms: the preprocessed channels of one bay.
            label: the fault type.
            event: an ID that all records of one event have in common.
            model: selects the first fault, or the most probable candidate, if `onset_s` is None.
            onset_s: the time of the fault's inception.

        Raises:
            InputError: the record has too few samples after `onset_s`.
        """
        detector = FaultDetector(waveforms)
        if onset_s is None:
            return cls(detector, detector.detect_faults(model.classify_windows)[0].window, label, event)
        step = waveforms.find_step(onset_s)
        window = cut_disturbance_window(waveforms, Disturbance(step, step))
        if np.isfinite(window[:, EARLY_FAULT_SPAN]).any(0).mean() < _MIN_FAULT_COVERAGE:
            raise InputError(f"the record has less than one cycle of samples after onset_s={onset_s:g}")
        return cls(detector, window, label, event)

    @classmethod
    def from_labelled_record(
        cls, row: LabelledRecord, model: GridModel, encoding: str | None = None
    ) -> RecordExample:
        """Read and preprocess a record, and cut its labelled window.

        Args:
            row: one row of a labels file.
            model: selects the window if the row has no `onset_s`.
            encoding: the record's text encoding; detected if None.
        """
        record = read_record(row.path, encoding)
        with prefix_errors(row.path):
            row.validate_onset(record.time_s[-1])
            waveforms = RecordPreprocessor(record, row.hints.frequency_hz).extract_waveforms(row.hints)
            return cls.from_waveforms(waveforms, row.label, row.event, model, row.onset_s)

    def is_classified_correctly(self, model: GridModel) -> bool:
        """Return whether `gridfd diagnose` with `model` would report this example's label."""
        probabilities = self.detector.detect_faults(model.classify_windows)[0].probabilities
        return bool(probabilities[LABELS.index(self.label)] >= MIN_CONFIDENCE)


def _build_support_set(model: GridModel, examples: Sequence[RecordExample]) -> LabelledBatch:
    labels = np.array([LABELS.index(example.label) for example in examples])
    return model.build_support_set(np.array([example.window for example in examples]), labels)


def adapt_to_records(model: GridModel, examples: Sequence[RecordExample]) -> GridModel:
    """Return a new, adapted model.

    Args:
        model: the model to start from.
        examples: the support set.
    """
    return model.adapt_weights(_build_support_set(model, examples))


def cross_validate_records(model: GridModel, examples: Sequence[RecordExample]) -> list[bool] | None:
    """Evaluate adaptation by leave-one-event-out cross-validation, with at most `MAX_FOLDS` folds.

    Args:
        model: the model to start from.
        examples: the labelled records.

    Returns:
        Whether each example is classified correctly, or None if there is only one event.
    """
    fold = np.unique([example.event for example in examples], return_inverse=True)[1] % MAX_FOLDS
    inputs, labels = _build_support_set(model, examples)

    def adapt_to_subset(indices: list[int]) -> GridModel:
        return model.adapt_weights(LabelledBatch(inputs.select(np.s_[:, indices]), labels[:, indices]))

    def is_correct(index: int, adapted_model: GridModel) -> bool:
        return examples[index].is_classified_correctly(adapted_model)

    return cross_validate(fold, adapt_to_subset, is_correct)
