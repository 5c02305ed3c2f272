"""List the videos of a source, read their values from tables, and split them for evaluation."""
