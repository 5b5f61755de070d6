"""Fault location and record pairing, from COMTRADE files and a line table."""

from pathlib import Path

import pytest

from gridfd.diagnosis.batch import diagnose_files
from gridfd.diagnosis.model import load_model
from gridfd.grid.location import pairing
from gridfd.grid.location.two_ended import TwoEndedLocator
from tests.grid.closed_form import NAMES, UNITS, compute_fault_phasors, synthesize_waveforms
from tests.grid.reading.comtrade_writer import write_comtrade
from tests.grid.test_lines import HEADER, LINE_TABLE, parse_line_table

LOCAL, REMOTE = 0, 1


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_record(
    stem, station, phasors, time="10:20:30", day=13, onset_s=0.1, trips=True, names=NAMES, units=UNITS
):
    """Write (pre-fault and fault, channels) phasors as a COMTRADE record, and return its path."""
    time_s, analog = synthesize_waveforms(*phasors, onset_s=onset_s, trips=trips)
    start = f"{day}/02/2021,{time}.000000"
    path = Path(f"{stem}.cfg").absolute()
    return write_comtrade(path, time_s, analog, station=station, start=start, names=names, units=units)


def diagnose_paths(*paths, table=LINE_TABLE):
    return list(diagnose_files(paths, load_model(), lines=parse_line_table(table)))


def get_partners(diagnoses):
    return [diagnosis.paired_with for diagnosis in diagnoses]


def get_distances_km(diagnoses):
    return [diagnosis.distance_km for diagnosis in diagnoses]


@pytest.mark.parametrize("distance_km", [10, 50, 85])
@pytest.mark.parametrize("label", ["AG", "BC", "ABC"])
def test_single_and_two_ended_distances_match_fault_position(label, distance_km):
    local, remote = compute_fault_phasors(label, distance_km / 100, resistance_ohm=8)
    local_path = write_record("a", "NEAR", local)
    remote_path = write_record("b", "far", remote, time="10:20:37", onset_s=0.14)

    (single_ended,) = diagnose_paths(local_path)
    assert single_ended.distance_km == pytest.approx(distance_km, abs=2)
    assert single_ended.distance_range_km[0] < distance_km < single_ended.distance_range_km[1]
    assert single_ended.paired_with is None

    two_ended = diagnose_paths(local_path, remote_path)
    assert get_distances_km(two_ended) == pytest.approx([distance_km, 100 - distance_km], abs=0.5)
    assert get_partners(two_ended) == [str(remote_path), str(local_path)]


def test_pairing_prefers_waveforms_to_timestamps():
    first, second = compute_fault_phasors("AG", 0.2), compute_fault_phasors("AG", 0.7)
    paths = [
        write_record("near1", "Near", first[LOCAL], time="10:00:00"),
        write_record("near2", "Near", second[LOCAL], time="10:00:09"),
        write_record("far1", "Far", first[REMOTE], time="10:00:09"),
        write_record("far2", "Far", second[REMOTE], time="10:00:00"),
    ]
    assert get_partners(diagnose_paths(*paths)) == [str(paths[index]) for index in (2, 3, 0, 1)]


def test_pairing_comparison_count_is_linear_in_batch_size(monkeypatch):
    compute_residual, comparisons = TwoEndedLocator.compute_fault_residual, []

    def record_comparison(locator):
        comparisons.append(locator)
        return compute_residual(locator)

    monkeypatch.setattr(pairing, "_BEST_MATCH_COUNT", 1)
    monkeypatch.setattr(pairing, "_NEAREST_TIME_COUNT", 1)
    monkeypatch.setattr(TwoEndedLocator, "compute_fault_residual", record_comparison)
    paths = []
    for terminal, station in enumerate(["Near", "Far"]):
        for number in range(1, 9):
            phasors = compute_fault_phasors("AG", number / 10)[terminal]
            paths.append(write_record(f"{station}{number}", station, phasors, time=f"1{number}:00:00"))
    assert get_partners(diagnose_paths(*paths)) == list(map(str, paths[8:] + paths[:8]))
    assert len(comparisons) <= 2 * len(paths)


@pytest.mark.parametrize("other_fault", [{"distance_pu": 0.8}, {"distance_pu": 0.2, "load_angle_rad": 0.3}])
def test_pairing_rejects_different_simultaneous_faults(other_fault):
    local_path = write_record("a", "Near", compute_fault_phasors("AG", 0.2)[LOCAL])
    remote_path = write_record("b", "Far", compute_fault_phasors("AG", **other_fault)[REMOTE])
    assert get_partners(diagnose_paths(local_path, remote_path)) == [None, None]


def test_pairing_across_different_days_uses_tighter_tolerance():
    local_path = write_record("a", "Near", compute_fault_phasors("AG", 0.6)[LOCAL])
    same_path = write_record("same", "Far", compute_fault_phasors("AG", 0.6)[REMOTE], day=25)
    similar_path = write_record("similar", "Far", compute_fault_phasors("AG", 0.75)[REMOTE], day=25)
    assert diagnose_paths(local_path, same_path)[0].paired_with == str(same_path)
    assert diagnose_paths(local_path, similar_path)[0].paired_with is None


def test_pairing_rejects_duplicate_record_when_terminals_have_same_name():
    phasors = compute_fault_phasors("AG", 0.2, load_angle_rad=0.001)[LOCAL]
    paths = write_record("a", "Near", phasors), write_record("b", "Near", phasors)
    diagnoses = diagnose_paths(*paths, table=LINE_TABLE.replace("Far", "Near"))
    assert get_distances_km(diagnoses) == pytest.approx([20, 20], abs=2)


def test_external_fault_has_no_distance_at_either_terminal():
    local = compute_fault_phasors("BC", 0.8)[LOCAL]
    # The remote terminal is at 40 km, half-way to the fault, where the current leaves the line.
    remote = local.copy()
    remote[:, :3] -= 0.4 * (4 + 40j) * local[:, 3:]
    remote[:, 3:] *= -1
    table = f"{HEADER}\nMain,Near,Far,40,1.6+j16,9.6+j48"
    local_path, remote_path = write_record("a", "Near", local), write_record("b", "Far", remote)
    diagnoses = diagnose_paths(local_path, table=table) + diagnose_paths(remote_path, table=table)
    diagnoses += diagnose_paths(local_path, remote_path, table=table)
    assert get_distances_km(diagnoses) == [None] * 4
    single_ended = "the fault is not on this line: the estimate reaches 170% of its length"
    two_ended = "the fault is not on this line: the differential current is 0% of the local current"
    expected_notes = [single_ended, "the fault is behind the recorder", two_ended, two_ended]
    assert [diagnosis.distance_note for diagnosis in diagnoses] == expected_notes


def test_fault_at_remote_end_has_distance_only_if_line_tripped():
    phasors = compute_fault_phasors("BC", 0.99)[LOCAL]
    (tripped,) = diagnose_paths(write_record("a", "Near", phasors, trips=True))
    (in_service,) = diagnose_paths(write_record("a", "Near", phasors, trips=False))
    assert tripped.distance_km == pytest.approx(99, abs=1)
    assert "may lie beyond" in tripped.distance_note
    assert in_service.distance_km is None
    assert "it stayed in service, and the estimates reach 11" in in_service.distance_note


@pytest.mark.parametrize(
    ("table", "units", "expected_note"),
    [
        (LINE_TABLE.replace("Near", "Other"), UNITS, "no line has the station 'Near'"),
        (LINE_TABLE + "Second,Near,,50,2+j20,12+j60", UNITS, "several lines fit"),
        (f"{HEADER},series_compensated\nMain,Near,Far,100,4+j40,24+j120,yes", UNITS, "series capacitor"),
        (LINE_TABLE, ["mV"] * 3 + ["A"] * 3, "do not look like primary"),
    ],
)
def test_unreliable_distance_is_omitted_with_note(table, units, expected_note):
    path = write_record("a", "Near", compute_fault_phasors("AG")[LOCAL], units=units)
    (diagnosis,) = diagnose_paths(path, table=table)
    assert (diagnosis.fault_type, diagnosis.distance_km) == ("AG", None)
    assert expected_note in diagnosis.distance_note


def test_unchanged_voltages_give_no_distance():
    phasors = compute_fault_phasors("AG")[LOCAL]
    phasors[1, :3] = phasors[0, :3]
    (diagnosis,) = diagnose_paths(write_record("a", "Near", phasors))
    assert "another bus" in diagnosis.distance_note


def test_faulted_line_is_selected_among_lines_of_station():
    # Channels 3 to 5 are the healthy line's infeed, and 6 to 8 the faulted line's current.
    phasors = compute_fault_phasors("AG")[LOCAL][:, [0, 1, 2, 3, 4, 5, 3, 4, 5]]
    phasors[:, 3:6] *= -0.5
    path = write_record("a", "Near", phasors, names=[*NAMES, "Ja", "Jb", "Jc"], units=[*UNITS, *"AAA"])
    healthy_table = f'{HEADER},i_channels_a\nHealthy,Near,,50,2+j20,12+j60,"Ia,Ib,Ic"\n'
    (diagnosis,) = diagnose_paths(path, table=healthy_table + "Main,a.*,,100,4+j40,24+j120,6;7;8")
    assert (diagnosis.line, diagnosis.distance_km) == ("Main", pytest.approx(40, abs=1))
    assert "another bay" in diagnose_paths(path, table=healthy_table)[0].distance_note
