"""Which parts, paths and edges carry the difference between two prompts to the answer."""
