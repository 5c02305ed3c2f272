"""Extraction tasks, their estimated cost, and their partitioning into units."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

from footage.encoders.backbones import Backbone
from footage.features.spec import FeatureSpec
from footage.io.inventory import VideoFile
from footage.io.media import is_image
from footage.io.storage import Location
from footage.speech.sources import TranscriptSource
from footage.video.messages import Failure

_SECONDS_PER_MB = 4
_MAX_UNIT_COST = 500  # in frames through one network: about 10 s on a CPU core


@dataclass(frozen=True)
class Destination:
    """A feature set that receives new shards."""

    directory: Location
    spec: FeatureSpec
    backbone: Backbone | TranscriptSource
    prefix: str  # starts the name of each shard of this run


@dataclass(frozen=True)
class VideoTask:
    """One decoding pass over one video, for destinations with the same modality and sampling."""

    index: int
    video: VideoFile
    destination_indices: tuple[int, ...]  # indices into `WorkerConfig.destinations`
    cost: float = 1  # in frames through one network
    subtitle_uris: tuple[str, ...] = ()


@dataclass(frozen=True)
class WorkUnit:
    index: int
    tasks: list[VideoTask]


@dataclass(frozen=True)
class WorkerConfig:
    destinations: list[Destination]
    checkpoint_directory: Location
    timeout_seconds: float  # limits the decoding time of each task
    device: str = "cpu"
    thread_count: int = 1
    decoder_count: int = 1
    precision_directory: Location | None = None  # contains SPEC_KEY-PRECISION marker files


@dataclass(frozen=True)
class TaskEnded:
    task_index: int
    failure: Failure | None = None


Update = TaskEnded | str  # a string is a log message


def select_networks(
    targets: Sequence[Destination], indices: Iterable[int]
) -> dict[Backbone, dict[int, slice]]:
    """Map each network that must run to its output columns for each of `indices` into `targets`."""
    backbones = [target.backbone for target in targets if isinstance(target.backbone, Backbone)]
    columns: dict[Backbone, dict[int, slice]] = {}
    for index in indices:
        if isinstance(backbone := targets[index].backbone, Backbone):
            network = next((other for other in backbones if other.includes_features_of(backbone)), backbone)
            columns.setdefault(network, {})[index] = network.get_columns(backbone)
    return columns


def estimate_frame_count(video: VideoFile, spec: FeatureSpec) -> int:
    seconds = video.size / 2**20 * _SECONDS_PER_MB
    return 1 if is_image(video.id) else len(spec.sampling.frames) or spec.sampling.count_segments(seconds)


def estimate_cost(video: VideoFile, destinations: Sequence[Destination]) -> float:
    """Estimate a task's cost from the file size, in frames through one network."""
    megabytes = video.size / 2**20
    source = destinations[0].backbone
    if isinstance(source, TranscriptSource):
        return 10 + megabytes * _SECONDS_PER_MB if source.speech_model else 0.1
    frame_count = estimate_frame_count(video, destinations[0].spec)
    input_count = sum(target.spec.views or getattr(target.backbone, "span", 1) for target in destinations)
    return frame_count * input_count + min(2 * megabytes, 10 * frame_count)


def sort_by_cost(tasks: Sequence[VideoTask]) -> list[VideoTask]:
    """Sort `tasks` by the descending cost of their video, keeping each video's tasks adjacent."""
    by_video: dict[str, list[VideoTask]] = defaultdict(list)
    for task in tasks:
        by_video[task.video.id].append(task)
    groups = sorted(by_video.values(), key=lambda group: -sum(task.cost for task in group))
    return list(chain.from_iterable(groups))


def partition_tasks(tasks: Sequence[VideoTask], worker_count: int, speed: int = 1) -> list[WorkUnit]:
    """Partition `tasks` into units of decreasing cost. `speed` is relative to one CPU core."""
    remaining_cost = sum(task.cost for task in tasks)
    units: list[WorkUnit] = []
    capacity = 0.0
    for task in sort_by_cost(tasks):
        if capacity < task.cost:
            capacity = min(max(remaining_cost / (4 * worker_count), 16 * speed), _MAX_UNIT_COST * speed)
            units.append(WorkUnit(len(units), []))
        units[-1].tasks.append(task)
        capacity -= task.cost
        remaining_cost -= task.cost
    return units
