"""The simulated datasets: grid faults, communication faults, and both coupled."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from pydantic import Field, model_validator
from tqdm import tqdm

from gridfd.comms.alarms import CommFault
from gridfd.comms.features.site_features import IMAGE_SITE_COUNT
from gridfd.comms.simulation.network import SdhNetwork, sample_network
from gridfd.comms.simulation.propagation import RaisedAlarm
from gridfd.comms.simulation.simulator import AlarmSimulator
from gridfd.comms.simulation.topologies import MAX_SITES, MIN_SITES, sample_topology
from gridfd.diagnosis.datasets.base import SPLITS, Dataset, Installations
from gridfd.diagnosis.datasets.coupling import Coupling, detect_deep_sags
from gridfd.diagnosis.datasets.telemetry import TelemetryLoss
from gridfd.diagnosis.incidents import Incidents, Installation
from gridfd.diagnosis.targets import TARGETS
from gridfd.errors import InputError
from gridfd.grid.simulation.field_preset import draw_field_scenarios
from gridfd.grid.simulation.presets import build_paper_scenarios, draw_wide_scenarios
from gridfd.utils.cache import Cache
from gridfd.utils.settings import UnitInterval

MAX_INCIDENTS = 250_000  # all splits are kept in memory
_PAPER_SIZES = {"train": (4, 100), "val": (4, 100), "test": (5, 100)}
_PAPER_SITE_COUNT, _PAPER_ROOT_SITE_COUNT = 30, 12

SiteCount = Annotated[int, Field(ge=MIN_SITES, le=MAX_SITES)]
RootCause = tuple[CommFault, int]  # the fault type and its site
AlarmLists = list[list[RaisedAlarm]]  # one list per incident


class SimulatedDataset(Dataset):
    """Base class. No line or topology occurs in two splits. The `paper` preset has a fixed size."""

    preset: Literal["wide", "field", "paper"]
    installations: Installations
    incidents_each: Annotated[int, Field(ge=3)]

    @model_validator(mode="after")
    def _validate_incident_count(self) -> Self:
        incident_count = sum(dict(self.installations).values()) * self.incidents_each
        if incident_count > MAX_INCIDENTS:
            raise InputError(
                f"installations: with incidents_each, they exceed the limit of {MAX_INCIDENTS:,} incidents "
                f"(got {incident_count:,})"
            )
        return self

    def incidents(self, split: str, cache: Cache) -> Incidents:
        fields = cache.get_or_compute("incidents", (self, split), lambda: self._simulate_split(split))
        return Incidents(**fields)

    def _simulate_split(self, split: str) -> dict[str, Any]:
        """Return the fields of the split's `Incidents`."""
        installation_count, incident_count = self._get_size(split)
        simulation = self._simulate_installations(split)
        progress = tqdm(simulation, f"Simulating {split}", installation_count, leave=False, disable=None)
        installations = []
        waveforms = None
        for index, installation in enumerate(progress):
            # Copy into one preallocated tensor: concatenating would double the peak memory.
            if installation.waveforms is not None:
                if waveforms is None:
                    shape = (installation_count * incident_count, *installation.waveforms.shape[1:])
                    waveforms = torch.empty(shape, dtype=torch.float32)
                start = index * incident_count
                waveforms.numpy()[start : start + incident_count] = installation.waveforms
            installations.append(installation._replace(waveforms=None))
        return Incidents.gather(installations)._replace(waveforms=waveforms)._asdict()

    def _simulate_installations(self, split: str) -> Iterator[Installation]:
        raise NotImplementedError

    def _get_size(self, split: str) -> tuple[int, int]:
        """Return the number of installations, and of incidents per installation."""
        if self.preset == "paper":
            return _PAPER_SIZES[split]
        return getattr(self.installations, split), self.incidents_each

    def _create_rng(self, split: str, stream_name: str) -> Generator:
        """Create an independent random stream, so that a setting such as `gaps` affects no other draws."""
        return np.random.default_rng([self.seed, SPLITS.index(split), *stream_name.encode()])


class GridDataset(SimulatedDataset):
    """Line faults observed at one end, as in a real record."""

    targets: ClassVar[tuple[str, ...]] = ("grid_type",)

    gaps: bool
    telemetry: TelemetryLoss

    def _simulate_lines(self, split: str) -> Iterator[tuple[NDArray, NDArray]]:
        """Yield each installation's labels, and its waveforms at both ends without gaps."""
        rng = self._create_rng(split, "lines")
        installation_count, incident_count = self._get_size(split)
        if self.preset == "paper":
            scenarios = build_paper_scenarios(split)
        else:
            draw_scenarios = draw_field_scenarios if self.preset == "field" else draw_wide_scenarios
            scenarios = draw_scenarios(installation_count, incident_count, rng)
        labels = np.split(scenarios.labels, installation_count)
        return zip(labels, scenarios.simulate_windows(rng), strict=True)

    def _simulate_installations(self, split: str) -> Iterator[Installation]:
        rng = self._create_rng(split, "gaps")
        for index, (labels, both_ends) in enumerate(self._simulate_lines(split)):
            observed_end = index % 2 if self.preset == "wide" else 0
            waveforms = both_ends[:, [observed_end]]
            if self.gaps:
                waveforms = self.telemetry.drop_samples(waveforms, False, rng)
            yield Installation({"grid_type": labels}, waveforms)


class CommsDataset(SimulatedDataset):
    """Simulated alarm logs on real topologies."""

    targets: ClassVar[tuple[str, ...]] = ("comm_type", "comm_site")

    train_sites: SiteCount  # a larger training topology is reduced to a region of this size
    max_sites: SiteCount  # likewise for all splits
    alarms: AlarmSimulator

    def _get_site_range(self, split: str) -> tuple[int, int]:
        if self.preset == "paper":
            return _PAPER_SITE_COUNT, _PAPER_SITE_COUNT
        if self.encoding == "image":
            # An image network has one output per site, so training must cover all of them.
            return MIN_SITES, min(self.max_sites, IMAGE_SITE_COUNT)
        if split == "train":
            return MIN_SITES, min(self.max_sites, self.train_sites)
        return MIN_SITES, self.max_sites

    def _sample_networks(self, split: str) -> Iterator[tuple[SdhNetwork, NDArray, list[RootCause]]]:
        """Yield each installation's network, the sites that can fail, and each incident's root cause."""
        rng = self._create_rng(split, "networks")
        installation_count, incident_count = self._get_size(split)
        for _ in range(installation_count):
            network = sample_network(sample_topology(split, *self._get_site_range(split), rng), rng)
            sites = np.arange(_PAPER_ROOT_SITE_COUNT if self.preset == "paper" else len(network.graph))
            balanced_faults = (np.arange(incident_count) + rng.integers(len(CommFault))) % len(CommFault)
            faults = rng.permutation(balanced_faults)
            roots = rng.choice(sites, incident_count).tolist()
            yield network, sites, list(zip(map(CommFault, faults), roots, strict=True))

    def _simulate_logs(
        self, network: SdhNetwork, causes: list[RootCause], extra_alarms: AlarmLists, rng: Generator
    ) -> Installation:
        logs = []
        for (fault, root), alarms in zip(causes, extra_alarms, strict=True):
            logs.append(self.alarms.simulate_log(network, fault, root, alarms, rng))
        faults, roots = np.array(causes).T
        labels = {"comm_type": faults, "comm_site": np.where(faults == CommFault.NONE, 0, roots + 1)}
        return Installation(labels, logs=logs, adjacency=network.adjacency)

    def _simulate_installations(self, split: str) -> Iterator[Installation]:
        rng = self._create_rng(split, "alarms")
        for network, _, causes in self._sample_networks(split):
            yield self._simulate_logs(network, causes, [[]] * len(causes), rng)


class CoupledDataset(GridDataset, CommsDataset):
    """A line observed at both ends, and the communication network that carries its telemetry."""

    targets: ClassVar[tuple[str, ...]] = tuple(TARGETS)

    coupling: UnitInterval  # the fraction of incidents in which the two networks affect each other

    def _simulate_installations(self, split: str) -> Iterator[Installation]:
        rng, alarm_rng, gap_rng = (self._create_rng(split, name) for name in ("coupling", "alarms", "gaps"))
        installations = zip(self._simulate_lines(split), self._sample_networks(split), strict=True)
        for (labels, waveforms), (network, sites, causes) in installations:
            coupling = Coupling.sample_placement(network, rng)
            # An uncoupled incident gets the effects of the next one, which keeps their frequency constant.
            is_uncoupled = rng.random(len(labels)) >= self.coupling
            source_indices = (np.arange(len(labels)) + is_uncoupled) % len(labels)
            supply_alarms = []
            for index, sag_mask in enumerate(detect_deep_sags(waveforms)[source_indices]):
                alarms, failed_site = coupling.sample_supply_effects(sag_mask, sites, rng)
                supply_alarms.append(alarms)
                if failed_site is not None:
                    causes[index] = (CommFault.POWER_LOSS, failed_site)
            if self.gaps:
                source_causes = [causes[index] for index in source_indices]
                interrupted = np.array([coupling.find_interrupted_ends(*cause) for cause in source_causes])
                disconnected = np.array([coupling.find_disconnected_ends(*cause) for cause in source_causes])
                waveforms = self.telemetry.drop_samples(waveforms, interrupted, gap_rng)
                waveforms[disconnected] = np.nan
            installation = self._simulate_logs(network, causes, supply_alarms, alarm_rng)
            all_labels = {"grid_type": labels} | installation.labels
            yield installation._replace(labels=all_labels, waveforms=waveforms, nearness=coupling.nearness)
