import numpy as np
import pytest

from gridfd.grid.faults import LABELS, NO_FAULT
from gridfd.grid.simulation.circuit import ARC
from gridfd.grid.simulation.presets import build_paper_scenarios, draw_wide_scenarios


def get_operating_points(scenarios):
    """Return the (frequency in Hz, voltage in kV) pairs; each has 100 cases."""
    voltages_kv = abs(scenarios.line.source_kv[::100, 0])
    return set(zip(scenarios.recorder.system_hz, voltages_kv, strict=True))


def test_paper_preset_matches_table_2():
    source, target = build_paper_scenarios("train"), build_paper_scenarios("test")
    assert (len(source.labels), len(target.labels)) == (400, 500)
    assert get_operating_points(source) == {(49, 400), (49, 450), (50, 400), (50, 450)}
    assert get_operating_points(target) == {(49, 500), (50, 500), (51, 400), (51, 450), (51, 500)}
    assert set(source.event.arc_ohm) == {1, *range(100, 1000, 100)}
    assert set(source.labels) == set(range(10))


@pytest.mark.parametrize("seed", range(3))
def test_wide_preset_has_complete_windows_and_balanced_labels(seed):
    rng = np.random.default_rng(seed)
    scenarios = draw_wide_scenarios(10, 12, rng)
    windows = np.stack(list(scenarios.simulate_windows(rng)))
    assert windows.shape == (10, 12, 2, 6, 100)
    assert np.isfinite(windows).all()
    assert np.bincount(scenarios.labels).tolist() == [10] * NO_FAULT + [20]
    for label, is_arcing in zip(scenarios.labels, scenarios.event.closed_after[:, ARC], strict=True):
        assert is_arcing.tolist() == [phase in LABELS[label] for phase in "ABC"]
