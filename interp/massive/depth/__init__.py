"""Massive activations through the depth of a trained model."""
