"""Look at activations, patch them, steer with them and probe them."""
