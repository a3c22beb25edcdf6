"""How fast the prompt fades from the hidden state (Xiang, arXiv 2610.24133)."""
