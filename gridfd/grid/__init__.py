"""The power grid: record readers, waveform analysis, fault location, features and simulation."""
