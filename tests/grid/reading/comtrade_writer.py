"""Write COMTRADE records for tests."""

from pathlib import Path

import numpy as np

# For each body format: the stored dtype, the largest stored value and the missing-value marker.
BODY_FORMATS = {
    "ASCII": ("<i4", 32767, 99999),
    "BINARY": ("<i2", 32767, -(2**15)),
    "BINARY32": ("<i4", 2**31 - 1, -(2**31)),
    "FLOAT32": ("<f4", 1, np.finfo(np.float32).min),
}


def write_comtrade(
    path,
    time_s,
    analog,
    *,
    names=None,
    units=None,
    phases=None,
    status=None,
    station="Test station",
    frequency_hz=50,
    revision=1999,
    body_format="BINARY",
    rates=None,
    timemult=1,
    ratio=None,
    start="03/02/2021,10:20:30.250000",
    encoding="utf-8",
):
    """Write a .cff file, or a .cfg file and its .dat file, and return `path`.

    Args:
        path: The .cff or .cfg file to create.
        time_s: Shape (samples,).
        analog: Primary values, shape (channels, samples), with NaN where missing.
        names: One for each channel. Six channels default to Va Vb Vc Ia Ib Ic, with their units and phases.
        units: One for each channel.
        phases: One for each channel.
        status: Shape (status channels, samples).
        station: The station name.
        frequency_hz: The line frequency, or None for a blank line.
        revision: 1991, 1999 or 2013.
        body_format: A key of `BODY_FORMATS`.
        rates: (rate in Hz, last sample number) of each segment. The default is one segment if `time_s` is
            uniform, and otherwise none, so that only the timestamps give the times.
        timemult: The header's multiplier of the timestamps.
        ratio: (primary, secondary), to store secondary values.
        start: The text of the start time and the trigger time.
        encoding: The encoding of the header.
    """
    path, time_s, analog = Path(path), np.asarray(time_s, float), np.asarray(analog, float)
    channel_count, sample_count = analog.shape
    status = np.zeros((0, sample_count), bool) if status is None else np.asarray(status, bool)
    if names is None and channel_count == 6:
        names = ["Va", "Vb", "Vc", "Ia", "Ib", "Ic"]
        units = units or "VVVAAA"
        phases = phases or "ABCABC"
    names = names or [f"ch{index}" for index in range(channel_count)]
    units = units or ["A"] * channel_count
    phases = phases or [""] * channel_count
    if rates is None:
        steps_s = np.diff(time_s)
        is_uniform = np.allclose(steps_s, steps_s[0], rtol=1e-6, atol=0)
        rates = [(1 / steps_s.mean(), sample_count)] if is_uniform else []

    primary, secondary = ratio or (1, 1)
    stored, gains = _quantize_values(analog * secondary / primary, body_format)
    stored_max = BODY_FORMATS[body_format][1]
    # The 1991 revision lacks these fields.
    station_fields = ratio_fields = status_fields = ""
    if revision != 1991:
        flag = "S" if ratio else "P"
        station_fields, ratio_fields, status_fields = f",{revision}", f",{primary},{secondary},{flag}", ",,"

    lines = [f"{station},rig{station_fields}"]
    lines.append(f"{channel_count + len(status)},{channel_count}A,{len(status)}D")
    for index, gain in enumerate(gains):
        identity = f"{index + 1},{names[index]},{phases[index]},,{units[index]}"
        lines.append(f"{identity},{gain:.17g},0,0,{-stored_max},{stored_max}{ratio_fields}")
    lines += [f"{index + 1},bit{index},{status_fields}0" for index in range(len(status))]
    lines += [str(frequency_hz or ""), str(len(rates))]
    lines += [f"{rate_hz:.12g},{end}" for rate_hz, end in rates or [(0, sample_count)]]
    lines += [start, start, body_format]
    if revision != 1991:
        lines.append(str(timemult))
    if revision == 2013:
        lines += ["0,0", "0,0"]
    header = "".join(line + "\r\n" for line in lines).encode(encoding)

    has_nanoseconds = revision == 2013 and len(start.rpartition(".")[2]) > 6
    tick_s = timemult * (1e-9 if has_nanoseconds else 1e-6)
    timestamps = np.round(time_s / tick_s).astype(np.int64)
    _write_files(path, header, _encode_body(timestamps, stored, status, body_format), body_format)
    return path


def _quantize_values(values, body_format):
    """Return the stored values at the format's full range, and each channel's gain."""
    dtype, stored_max, missing_marker = BODY_FORMATS[body_format]
    peaks = np.abs(np.nan_to_num(values)).max(axis=1)
    gains = np.where(peaks > 0, peaks, 1) / stored_max
    stored = values / gains[:, None]
    if body_format != "FLOAT32":
        stored = stored.round()
    return np.where(np.isnan(stored), missing_marker, stored).astype(dtype), gains


def _encode_body(timestamps, stored, status, body_format):
    counters = np.stack([np.arange(1, len(timestamps) + 1), timestamps])
    if body_format == "ASCII":
        rows = np.concatenate([counters, stored, status]).T.tolist()
        return "".join(",".join(map(str, row)) + "\r\n" for row in rows).encode()
    padded_status = np.pad(status, ((0, -len(status) % 16), (0, 0)))
    status_bytes = np.packbits(padded_status, axis=0, bitorder="little")
    fields = counters.astype("<u4"), stored, status_bytes
    return np.concatenate([np.ascontiguousarray(field.T).view("u1") for field in fields], axis=1).tobytes()


def _write_files(path, header, body, body_format):
    if path.suffix.lower() == ".cff":
        size = "" if body_format == "ASCII" else f": {len(body)}"
        section_lines = f"--- file type: HDR ---\r\n--- file type: DAT {body_format}{size} ---\r\n"
        path.write_bytes(b"--- file type: CFG ---\r\n" + header + section_lines.encode() + body)
    else:
        path.write_bytes(header)
        path.with_suffix(".DAT" if path.suffix.isupper() else ".dat").write_bytes(body)
