"""All that one prompt shows of every head."""
