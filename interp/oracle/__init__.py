"""What an activation says in words, and how far that can be trusted (arXiv 2512.15674 and 2605.26045)."""
