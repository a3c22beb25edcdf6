"""Intervals and fits."""
