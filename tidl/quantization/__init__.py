"""Calibration, the quantizer and error analysis."""
