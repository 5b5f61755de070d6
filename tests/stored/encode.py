"""Store each encoding's output on fixed inputs: `python -m tests.stored.encode FILE.npz`."""

import sys
from pathlib import Path

import numpy as np
import torch

from gridfd.comms.alarms import Alarm, AlarmLog
from gridfd.diagnosis.encodings import ENCODINGS
from gridfd.diagnosis.incidents import Incidents, Installation
from gridfd.grid.window import ONSET, SAMPLES, SAMPLES_PER_CYCLE

SITE_COUNT, ALARM_COUNT = 5, 60


def encode_inputs(encoding):
    """Encode a ground fault with a harmonic, and a log whose alarms recur after 0 to 200 s."""
    angle = 2 * np.pi * (np.arange(SAMPLES) / SAMPLES_PER_CYCLE - np.arange(6)[:, None] / 3) + 0.2
    waveforms = np.cos(angle)
    waveforms[0, ONSET:] *= 0.6
    waveforms[3, ONSET:] += 3 * np.sin(angle[3, ONSET:]) + 0.4 * np.sin(2 * angle[3, ONSET:])
    index = np.arange(ALARM_COUNT)
    log = AlarmLog(
        np.concatenate([index / 10, index / 10 + np.linspace(0, 200, ALARM_COUNT)]),
        np.tile(index % SITE_COUNT, 2),
        np.tile(index // 3 % len(Alarm), 2),
    )
    adjacency = abs(np.subtract.outer(range(SITE_COUNT), range(SITE_COUNT))) == 1
    installation = Installation({"grid_type": np.zeros(1)}, waveforms[None, None], [log], adjacency)
    incidents = Incidents.gather([installation])
    with torch.no_grad():
        evidence = encoding.encode(incidents, incidents.waveforms)
    return {"grid": evidence.grid.numpy(), "comms": evidence.comms.numpy()}


if __name__ == "__main__":
    arrays = {}
    for name, encoding in ENCODINGS.items():
        for side, array in encode_inputs(encoding).items():
            arrays[f"{name}/{side}"] = array
    with Path(sys.argv[1]).open("xb") as file:
        np.savez_compressed(file, **arrays)
