"""What the model does without some heads."""
