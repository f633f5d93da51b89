"""What `evaluate` measures, and where the work runs."""
