"""Which heads write the answer, from which tokens, and what breaks without them."""
