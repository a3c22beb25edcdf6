"""Saved runs side by side."""
