"""Phasor features of waveform windows."""
