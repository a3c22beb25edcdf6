"""What mixes tokens in a block, with all that it remembers of them."""
