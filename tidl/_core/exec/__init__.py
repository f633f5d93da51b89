"""Buffers, threads and devices: what runs a plan."""
