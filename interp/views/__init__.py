"""What the app, notebooks and reports all draw with: the token view, and Plotly's settings."""
