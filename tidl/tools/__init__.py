"""Measures and reports: inspection, benchmarks, evaluation and timelines."""
