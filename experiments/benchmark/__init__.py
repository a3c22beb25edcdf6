"""The benchmark: `python -m interp.experiments.benchmark --help`."""
