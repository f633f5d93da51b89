"""Turns a network into a plan: options, placement, CpuRef, CpuAcc and user-defined layers."""
