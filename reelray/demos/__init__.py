"""Demo data and scripts, which need no input files."""
