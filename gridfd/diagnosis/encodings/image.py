"""The grayscale image encoding of the fault-diagnosis paper."""

import torch
from pydantic import PositiveFloat
from torch import Tensor
from torch.nn.functional import pad

from gridfd.comms.features.site_features import IMAGE_SITE_COUNT, compute_fault_state_image
from gridfd.diagnosis.encodings.inputs import Arrangement, Inputs, concatenate_fields, select_fields
from gridfd.diagnosis.incidents import Incidents
from gridfd.fusion.base import Evidence, Side
from gridfd.grid.features.phase_features import encode_grayscale
from gridfd.utils.settings import Settings


class ImageEncoding(Settings):
    """One image of the waveforms and one of the alarms, each with `IMAGE_SITE_COUNT` rows."""

    name: str
    version: int
    alarm_window_s: PositiveFloat | None

    def encode(self, incidents: Incidents, completed: Tensor | None) -> Evidence:
        """Compute the images of each incident. The grid image uses the first line end that has any samples.

        Args:
            incidents: one split.
            completed: `incidents.waveforms` after `Fusion.complete`, or None if there are no waveforms.
        """
        evidence = Evidence(torch.ones(len(incidents.event), IMAGE_SITE_COUNT, dtype=torch.bool))
        if incidents.adjacency is not None:
            images = [compute_fault_state_image(*item, self.alarm_window_s) for item in incidents.iter_logs()]
            evidence = evidence._replace(comms=torch.stack(list(map(torch.from_numpy, images))))
        if completed is None:
            return evidence
        end_indices = completed.isfinite().any((2, 3)).byte().argmax(1)
        return evidence._replace(grid=encode_grayscale(completed[torch.arange(len(completed)), end_indices]))

    def arrange_inputs(self, view: Evidence, side: Side) -> Arrangement:
        """Concatenate all fields horizontally into one image.

        Args:
            view: the result of `Fusion.view`.
            side: unused; both networks get the same arrangement.
        """
        fields = select_fields(view, "grid", "comms", "grid_factor", "comms_factor", "code")
        for name, field in fields.items():
            fields[name] = pad(field, (0, 0, 0, IMAGE_SITE_COUNT - field.shape[1]))
        image, column_slices = concatenate_fields(fields)
        return "image", Inputs(image.nan_to_num(0.0), view.present, torch.zeros(len(image), 0)), column_slices
