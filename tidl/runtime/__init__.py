"""Runs plans: TI's API, sessions, tracing and subgraphs."""
