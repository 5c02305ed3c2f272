"""Write the shards of one unit under deterministic names, so that a retry of the unit finds them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from footage.extraction.tasks import Destination, VideoTask, WorkerConfig, WorkUnit
from footage.features.shards import VideoFeatures, read_shard, write_shard
from footage.io.retries import retry_storage
from footage.io.storage import Location


class ShardWriter:
    def __init__(self, destinations: Sequence[Destination], unit: WorkUnit) -> None:
        self._destinations = destinations
        self._unit_index = unit.index
        self._shard_counts = [0] * len(destinations)
        stored_keys: set[tuple[int, str]] = set()
        for index in range(len(destinations)):
            while retry_storage((file := self._get_next_file(index)).exists):
                stored_keys |= {(index, entry.video.id) for entry in read_shard(file).entries}
                self._shard_counts[index] += 1
        self.remaining_tasks: list[VideoTask] = []  # each with only the destinations that lack its video
        for task in unit.tasks:
            if missing := tuple(i for i in task.destination_indices if (i, task.video.id) not in stored_keys):
                self.remaining_tasks.append(replace(task, destination_indices=missing))

    def write_shards(self, videos: Sequence[Mapping[int, VideoFeatures]]) -> None:
        """Write one shard for each destination. Each item of `videos` is keyed by destination index."""
        for index, destination in enumerate(self._destinations):
            if rows := [video[index] for video in videos if index in video]:
                retry_storage(write_shard, self._get_next_file(index), destination.spec, rows)
                self._shard_counts[index] += 1

    def _get_next_file(self, index: int) -> Location:
        destination = self._destinations[index]
        name = f"{destination.prefix}-{self._unit_index:06d}-{self._shard_counts[index]:03d}.parquet"
        return destination.directory / name


def record_precision(config: WorkerConfig, index: int, precision: str) -> None:
    """Create a marker file to record that destination `index` has vectors computed in `precision`."""
    if config.precision_directory:
        file = config.precision_directory / f"{config.destinations[index].spec.key}-{precision}"
        if not retry_storage(file.exists):
            retry_storage(file.write_bytes, b"")
