"""Scoring confidences, and fitting calibrators to them."""
