from pathlib import Path

import pytest

from gridfd import read_record
from gridfd.comms.export import read_alarms
from gridfd.comms.storms import SitedLog
from gridfd.comms.topology_file import read_topology
from gridfd.comms.vocabulary import Vocabulary
from gridfd.diagnosis.fused import diagnose_incident
from gridfd.errors import InputError
from gridfd.run import compose_job
from tests.comms.examples import example_logs  # noqa: F401
from tests.grid.closed_form import compute_fault_phasors, synthesize_waveforms
from tests.grid.reading.comtrade_writer import write_comtrade


def test_diagnose_incident_combines_record_and_alarm_log():
    model_path = compose_job("experiment=smoke", "protocol.steps_per_epoch=60").run().directory / "model.ckpt"
    waveforms = synthesize_waveforms(*compute_fault_phasors("BC")[0])
    record = read_record(write_comtrade(Path("record.cfg"), *waveforms))
    log = SitedLog(read_alarms(Path("incident-5.csv")), read_topology(Path("topology.csv")), Vocabulary())
    predictions = diagnose_incident(model_path, {"North": record, "Centre": None}, log)
    assert [label for label, _ in predictions.values()] == ["BC", "F4 wrong board", "Harbour"]


@pytest.mark.parametrize("sites", [[], ["North"], ["North", "NORTH"], ["North", "Nowhere"]])
def test_diagnose_incident_without_two_distinct_sites_raises_input_error(sites):
    log = SitedLog(read_alarms("incident-5.csv"), read_topology("topology.csv"), Vocabulary())
    with pytest.raises(InputError, match="two different sites of the topology"):
        diagnose_incident("unused.ckpt", dict.fromkeys(sites), log)
