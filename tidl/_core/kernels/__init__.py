"""The steps of a plan. Each owns its loops, and calls microkernels."""
