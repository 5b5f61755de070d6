"""A dataset of labelled real records."""

from functools import cached_property
from os.path import relpath
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field
from tqdm import tqdm

from gridfd.diagnosis.datasets import SPLITS, GridDataset
from gridfd.diagnosis.incidents import Incidents, Installation
from gridfd.diagnosis.model import load_model
from gridfd.diagnosis.pipeline.record_examples import RecordExample
from gridfd.diagnosis.splitting import assign_splits
from gridfd.errors import InputError, prefix_errors
from gridfd.grid.faults import LABELS
from gridfd.grid.labels import read_labels
from gridfd.utils.cache import Cache


class RecordsDataset(GridDataset):
    """The records in a labels file, as one installation.

    Attributes:
        path: The labels file, or a directory that contains labels.csv.
        train_on: "simulation" uses all records for testing; "records" splits them by event.
        held_out: With `train_on="records"`, the fraction of events for validation, and also for testing.
    """

    path: Path
    train_on: Literal["simulation", "records"]
    held_out: Annotated[float, Field(gt=0, lt=0.5)]

    @cached_property
    def _recorded_incidents(self) -> Incidents:
        rows = read_labels(self.path, allow_custom_labels=True)
        class_names = {row.label for row in rows}
        unknown_names = class_names - set(LABELS)
        if unknown_names and self.train_on == "simulation":
            raise InputError(
                f"{self.path}: label {min(unknown_names)!r} is not a fault type; use one of "
                f"{', '.join(LABELS)}, or train on custom labels with dataset.train_on=records"
            )
        custom_classes = sorted(class_names) if unknown_names else None
        labels = np.array([(custom_classes or LABELS).index(row.label) for row in rows])
        # The shipped model selects the window of a record that has no onset_s.
        progress = tqdm(rows, "Reading records", leave=False, disable=None)
        windows = np.stack([RecordExample.from_labelled_record(row, load_model()).window for row in progress])
        _, event_indices = np.unique([row.event for row in rows], return_inverse=True)
        directory = self.path if self.path.is_dir() else self.path.parent
        return Incidents.gather([Installation({"grid_type": labels}, windows[:, None])])._replace(
            event=torch.from_numpy(event_indices),
            names=[relpath(row.path, directory.resolve()) for row in rows],
            custom_classes=custom_classes,
        )

    def content(self) -> Incidents:
        """Return the records' incidents, which are part of the job's identity."""
        return self._recorded_incidents

    @property
    def trains_on_content(self) -> bool:
        """Whether the training split consists of records."""
        return self.train_on == "records"

    def incidents(self, split: str, cache: Cache) -> Incidents:
        """Return the incidents of `split`, one of `SPLITS`. Simulated ones are stored in `cache`."""
        incidents = self._recorded_incidents
        if self.trains_on_content:
            events, labels = incidents.event.numpy(), incidents.labels["grid_type"].numpy()
            with prefix_errors("dataset.train_on=records"):
                split_indices = assign_splits(events, labels, self.held_out, self.seed)
            return incidents.select_subset(torch.from_numpy(split_indices == SPLITS.index(split)))
        if split == "test":
            return incidents
        # Use the base class's cache key, so that all values of `path` share one simulation.
        return GridDataset(**self.model_dump(include=set(GridDataset.model_fields))).incidents(split, cache)
