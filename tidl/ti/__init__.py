"""TI's API: configurations, executors, pipelines and subgraphs."""
