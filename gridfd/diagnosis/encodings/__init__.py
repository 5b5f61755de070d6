"""Encodings convert incidents to evidence, and fused evidence to the input of a network."""

from gridfd.comms.features.site_features import ALARM_WINDOW_S
from gridfd.diagnosis.encodings.image import ImageEncoding
from gridfd.diagnosis.encodings.inputs import ColumnSlices, InputLayout, Inputs
from gridfd.diagnosis.encodings.physical import DetailedEncoding, PhysicalEncoding

__all__ = ["ENCODINGS", "ColumnSlices", "Encoding", "InputLayout", "Inputs"]

type Encoding = PhysicalEncoding | ImageEncoding

# New models are trained with these settings, and store them. A change to an encoding's output needs either
# a setting that old models can keep, or a new `version`, which rejects them.
ENCODINGS: dict[str, Encoding] = {
    "physical": PhysicalEncoding(name="physical", version=1, alarm_window_s=ALARM_WINDOW_S),
    "detailed": DetailedEncoding(name="detailed", version=1, alarm_window_s=ALARM_WINDOW_S),
    "image": ImageEncoding(name="image", version=1, alarm_window_s=ALARM_WINDOW_S),
}
