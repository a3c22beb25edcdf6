"""Chained steps over a grid, here or on a cluster."""
