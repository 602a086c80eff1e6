"""Saving and loading weights, and running a model over images."""
