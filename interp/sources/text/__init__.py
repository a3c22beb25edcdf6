"""A prompt and its reply as text: the passages that can be sources, and their tokens."""
