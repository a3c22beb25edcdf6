"""Changes to the forward pass."""
