"""Massive activations through training."""
