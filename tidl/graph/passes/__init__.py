"""Rewrites: each pass is a function from a network to a network."""
