"""Where a model's weights come from, and the forms in which they are stored."""
