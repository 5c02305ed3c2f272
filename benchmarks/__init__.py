"""Each module times reelray beside its baselines: `python -m benchmarks.NAME`, or all with `make bench`."""
