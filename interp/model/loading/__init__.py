"""From a name or a transformers model to weights that are placed, checked and identified."""
