"""Where the outsized residual coordinates are, what they do, and how they grew."""
