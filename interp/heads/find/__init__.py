"""Finding retrieval heads, or reading those that another project found."""
