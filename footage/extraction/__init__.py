"""Plan feature extraction, partition it into work units, and run them in a worker."""
