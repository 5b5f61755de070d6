"""Few-shot fault diagnosis for a power grid and its communication network."""

# The imports are lazy, so that `import gridfd` loads neither NumPy nor torch.
lazy import gridfd.tensor as tensor
lazy from gridfd.api.adaptation import AdaptationResult, adapt
lazy from gridfd.api.alarms import locate
lazy from gridfd.api.records import diagnose
lazy from gridfd.comms.export import read_alarms
lazy from gridfd.comms.topology_file import read_topology
lazy from gridfd.diagnosis.pipeline.log_diagnosis import IncidentDiagnosis
lazy from gridfd.diagnosis.pipeline.results import Diagnosis, FailedInput, ResultList
lazy from gridfd.errors import InputError
lazy from gridfd.grid.reading import read_record
lazy from gridfd.grid.record import Record
lazy from gridfd.run import run_experiment

__all__ = [
    "AdaptationResult",
    "Diagnosis",
    "FailedInput",
    "IncidentDiagnosis",
    "InputError",
    "Record",
    "ResultList",
    "adapt",
    "diagnose",
    "locate",
    "read_alarms",
    "read_record",
    "read_topology",
    "run_experiment",
    "tensor",
]
