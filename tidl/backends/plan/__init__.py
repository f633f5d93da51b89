"""The planner: a network as steps over views of one arena."""
