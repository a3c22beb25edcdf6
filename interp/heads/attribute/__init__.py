"""What each head, source position and MLP adds to one logit."""
