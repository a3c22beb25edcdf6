"""Settings, jobs, run folders and results. Nothing here knows an instrument or a model."""
