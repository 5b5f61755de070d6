"""Channel grouping and bay selection, tested through `diagnose`."""

import numpy as np
import pytest

from gridfd import diagnose
from gridfd.grid.hints import Hints, parse_channels
from tests.grid.closed_form import NAMES, UNITS, build_fault_record, build_record

FAULT_RECORD = build_fault_record("AG")
TIME_S, ANALOG = FAULT_RECORD.time_s, FAULT_RECORD.analog
VOLTAGE_SAMPLES, CURRENT_SAMPLES = ANALOG[:3], ANALOG[3:]
NAMING_CONVENTIONS = [
    "Va,Vb,Vc,Ia,Ib,Ic",
    "UL1,UL2,UL3,IL1,IL2,IL3",
    "U_R,U_S,U_T,I_R,I_S,I_T",
    "VR,VY,VB,IR,IY,IB",
    "Uа,Uв,Uс,Iа,Iв,Iс",
    "Напряжение А,Напряжение В,Напряжение С,Ток А,Ток В,Ток С",
    "A相电压,B相电压,C相电压,A相电流,B相电流,C相电流",
    "Phase A voltage,Phase B voltage,Phase C voltage,Phase A current,Phase B current,Phase C current",
    "Voltage red,Voltage yellow,Voltage blue,Current red,Current yellow,Current blue",
    "V A-N,V B-N,V C-N,LINE IA,LINE IB,LINE IC",
    "VAG,VBG,VCG,I1,I2,I3",
    "Ｕａ,Ｕｂ,Ｕｃ,Ｉａ,Ｉｂ,Ｉｃ",
]


def build_grouped_record(groups):
    """Return a record from (name prefix, unit, (3, samples) values) groups; the phase letter is appended."""
    names, units = [], []
    for prefix, unit, _ in groups:
        names += [prefix + phase for phase in "ABC"]
        units += [unit] * 3
    return build_record(TIME_S, np.vstack([samples for _, _, samples in groups]), names, units)


@pytest.mark.parametrize("convention", NAMING_CONVENTIONS)
def test_shuffled_channels_are_grouped_by_name(convention):
    names = convention.split(",")
    order = np.random.default_rng(len(convention)).permutation(6)
    diagnosis = diagnose(build_record(TIME_S, ANALOG[order], [names[index] for index in order], [""] * 6))
    assert [*diagnosis.voltage_channels, *diagnosis.current_channels] == names
    assert diagnosis.fault_type == "AG"


def test_numbered_channels_are_grouped_by_phase_field():
    names = ["ch1", "ch2", "ch3", "ch4", "ch5", "ch6"]
    diagnosis = diagnose(build_record(TIME_S, ANALOG[[1, 2, 0, 5, 3, 4]], names, UNITS, "BCACAB"))
    assert (diagnosis.current_channels, diagnosis.fault_type) == (("ch5", "ch6", "ch4"), "AG")


def test_channels_without_names_or_units_are_grouped_by_waveform():
    dc_voltage, residual_current = np.full(len(TIME_S), 110.0), CURRENT_SAMPLES.sum(0)
    analog = np.vstack([dc_voltage, CURRENT_SAMPLES, residual_current, VOLTAGE_SAMPLES])
    diagnosis = diagnose(build_record(TIME_S, analog, ["p", "q", "m", "k", "x", "h", "j", "n"], [""] * 8))
    assert diagnosis.voltage_channels == ("h", "j", "n")
    assert diagnosis.current_channels == ("q", "m", "k")


def test_faulted_bay_and_its_voltage_are_selected_among_other_groups():
    groups = [
        ("Bus V", "V", VOLTAGE_SAMPLES),
        ("Oak I", "A", -0.4 * CURRENT_SAMPLES),
        ("Elm I", "kA", CURRENT_SAMPLES / 1000),
        ("Elm V", "V", VOLTAGE_SAMPLES),
        ("Elm remote I", "A", 3 * CURRENT_SAMPLES),
        ("Spare I", "A", np.zeros_like(CURRENT_SAMPLES)),
    ]
    diagnosis = diagnose(build_grouped_record(groups))
    assert (diagnosis.voltage_channels[0], diagnosis.current_channels[0]) == ("Elm VA", "Elm IA")
    assert diagnosis.peak_current_a["A"] == pytest.approx(abs(CURRENT_SAMPLES[0]).max(), rel=0.01)


@pytest.mark.parametrize("bay", ["Angus", "Magdeburg", "Remagen", "Delta Sub", "Harmony"])
@pytest.mark.parametrize("unit", ["A", "A sec", "xIn", "counts"])
def test_bay_with_keyword_like_name_or_nonstandard_unit_is_selected(bay, unit):
    groups = [("Perth I", unit, -0.5 * CURRENT_SAMPLES), (f"{bay} I", unit, CURRENT_SAMPLES)]
    record = build_grouped_record(groups)
    assert diagnose(record).current_channels == record.names[3:]


def test_transformer_side_with_ground_current_is_selected():
    groups = [
        ("LV V", "V", 0.1 * (VOLTAGE_SAMPLES - VOLTAGE_SAMPLES[[1, 2, 0]])),
        ("LV I", "A", 10 * (CURRENT_SAMPLES - CURRENT_SAMPLES[[1, 2, 0]])),
        ("HV V", "V", VOLTAGE_SAMPLES),
        ("HV I", "A", CURRENT_SAMPLES),
    ]
    diagnosis = diagnose(build_grouped_record(groups))
    assert diagnosis.fault_type == "AG"
    assert (diagnosis.voltage_channels[0], diagnosis.current_channels[0]) == ("HV VA", "HV IA")


def test_dual_breaker_currents_are_summed():
    analog = np.vstack([0.7 * CURRENT_SAMPLES, 0.3 * CURRENT_SAMPLES])
    diagnosis = diagnose(build_record(TIME_S, analog, ["IAW", "IBW", "ICW", "IAX", "IBX", "ICX"], "AAAAAA"))
    assert diagnosis.current_channels == ("IAW+IAX", "IBW+IBX", "ICW+ICX")


@pytest.mark.parametrize(
    "convention",
    ["Uab,Ubc,Uca", "Uab,Ubc", "Voltage A-B,Voltage B-C,Voltage C-A", "VRY,VYB,VBR", "UL1-2,UL2-3"],
)
@pytest.mark.parametrize("use_hints", [False, True])
def test_line_to_line_voltages_give_negative_sequence_without_zero_sequence(convention, use_hints):
    reference, names = build_fault_record("BC"), convention.split(",")
    line_to_line = reference.analog[:3] - reference.analog[[1, 2, 0]]
    record = build_record(reference.time_s, line_to_line[: len(names)], names, "V" * len(names))
    hints = Hints(parse_channels(",".join([*names, "-"][:3]), "")) if use_hints else None
    diagnosis = diagnose(record, hints=hints)
    assert diagnosis.fault_type in ("BC", "BCG", "unsure")
    assert "V0" not in diagnosis.sequence
    assert diagnosis.sequence["V2"] == pytest.approx(diagnose(reference).sequence["V2"], rel=0.01)


def test_hints_override_automatic_selection():
    analog = np.vstack([ANALOG, build_fault_record("none").analog[3:]])
    record = build_record(TIME_S, analog, [*NAMES, "Ja", "Jb", "Jc"], "VVVAAAAAA")
    diagnosis = diagnose(record, hints=Hints(parse_channels("none", ""), parse_channels("ja; 7; JC", "")))
    assert (diagnosis.voltage_channels, diagnosis.current_channels) == (None, ("Ja", "Jb", "Jc"))
    assert diagnosis.fault_type == "none"
