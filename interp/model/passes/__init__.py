"""Running the model: one driver, and the batches and trees that use it."""
