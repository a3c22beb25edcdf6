"""Training oracles and taboo targets."""
