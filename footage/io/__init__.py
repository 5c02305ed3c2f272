"""Files on a disk or in a bucket: paths, atomic writes, ranged reads and the writer's lease."""
