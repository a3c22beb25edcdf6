"""Asking an oracle about some tokens' activations."""
