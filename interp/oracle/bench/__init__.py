"""Measuring an oracle on secret words."""
