"""Finding a model's weights, and making, checking and identifying the twin that computes on them."""
