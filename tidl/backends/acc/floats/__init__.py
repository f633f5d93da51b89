"""Lowers layers to the float32 microkernels."""
