"""The report's frame, and the parts that each stage builds its section from."""
