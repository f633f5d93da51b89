"""Convolutions and dense layers: a module for each method, and the choice between them."""
