"""Sample a damaged video from the frames that still decode correctly.

Damage corrupts every frame up to the next keyframe, since those frames are predicted from it.
"""

from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import pairwise
from math import inf
from statistics import median

import av
from av.video.frame import PictureType

from footage.encoders.preprocessing import Pixels
from footage.video.damage import VideoDamageError, make_damage_error, read_declared_size
from footage.video.pixels import FrameConverter
from footage.video.sampling import Sampling
from footage.video.track import ErrorLog, Track

MIN_USABLE_FRACTION = 2 / 3  # of a video's frames
_MAX_FULL_DECODE_FRAMES = 1800  # in a longer video, only the sampled frames are verified by decoding


@dataclass(frozen=True)
class _PacketScan:
    """A track's packets, identified by their index in storage order."""

    timestamps: list[int]  # in `time_base` units from time zero
    time_base: Fraction
    keyframe_indices: list[int]
    usable_indices: list[int]  # in display order
    usable_fraction: float = 0  # of the frames that the undamaged file would have


def recover_samples(
    track: Track,
    sampling: Sampling,
    span: int,
    damage: VideoDamageError,
    on_warning: Callable[[str], None],
    on_duration: Callable[[float], None],
) -> Iterator[tuple[float, list[Pixels]]]:
    """Yield (seconds, frames) for each sample of the lenient `track`, then report the omitted frames.

    The duration ends with the last usable frame. Raises `VideoDamageError` if too few frames are usable.
    """
    scan = _scan_packets(track)
    _check_usable_fraction(scan.usable_fraction, damage)
    usable_indices = scan.usable_indices
    usable_pts = [scan.timestamps[index] for index in usable_indices]
    on_duration(float(usable_pts[-1] * scan.time_base + 1 / track.clock.frame_rate))
    if sampling.frames:
        positions = sampling.select_indices(len(usable_pts))
    else:
        usable_keyframes = set(scan.keyframe_indices) & set(usable_indices)
        keyframes = sorted(scan.timestamps[index] for index in usable_keyframes)
        targets = sampling.select_timestamps(0, usable_pts[-1] + 1, keyframes, scan.time_base)
        positions = sorted({max(bisect_right(usable_pts, pts) - 1, 0) for pts in targets})
    spans = {usable_indices[position]: usable_indices[position : position + span] for position in positions}

    convert_frame = FrameConverter(track)
    sample_count = 0
    for frames in _decode_gops(track, scan, {index for indices in spans.values() for index in indices}):
        for first_index in sorted(frames.keys() & spans.keys(), key=scan.timestamps.__getitem__):
            sample_count += 1
            pixels = [convert_frame(frame) for index in spans[first_index] if (frame := frames.get(index))]
            yield float(scan.timestamps[first_index] * scan.time_base), pixels
    usable_fraction = scan.usable_fraction * sample_count / len(spans)
    _check_usable_fraction(usable_fraction, damage)
    amount = "under 1%" if usable_fraction > 0.99 else f"about {1 - usable_fraction:.0%}"
    on_warning(f"{damage.cause}, so {amount} of its known frames were left out.")


def _check_usable_fraction(fraction: float, damage: VideoDamageError) -> None:
    if fraction < MIN_USABLE_FRACTION:
        raise make_damage_error(
            f"{damage.cause}, and only {fraction:.0%} of it is usable ({MIN_USABLE_FRACTION:.0%} is needed)"
        )


def _scan_packets(track: Track) -> _PacketScan:
    is_avi = track.format == "avi"  # AVI stores only a frame count, in decode order
    origin_pts = 0 if is_avi else track.find_origin_pts()
    track.rewind()
    packets = [
        (packet.dts if is_avi else packet.pts, packet.is_keyframe, packet.is_discard, is_intact)
        for packet, is_intact in track.read_checked_packets()
    ]
    intact_pts = [pts for pts, *_, is_intact in packets if is_intact]
    if len(set(intact_pts) - {None}) == len(intact_pts):
        timestamps, time_base = [(pts or 0) - origin_pts for pts, *_ in packets], track.time_base
    else:
        timestamps, time_base = list(range(len(packets))), 1 / track.clock.frame_rate
    keyframe_indices = [index for index, (_, is_keyframe, *_) in enumerate(packets) if is_keyframe]
    usable_indices = []
    excluded_count = 0  # frames that are discarded, or displayed before their keyframe
    keyframe_pts = None  # of the current run of intact packets
    for index, (_, is_keyframe, is_discard, is_intact) in enumerate(packets):
        keyframe_pts = None if not is_intact else timestamps[index] if is_keyframe else keyframe_pts
        if keyframe_pts is not None and (is_discard or timestamps[index] < keyframe_pts):
            excluded_count += 1
        elif keyframe_pts is not None:
            usable_indices.append(index)

    scan = _PacketScan(timestamps, time_base, keyframe_indices, usable_indices)
    if len(packets) <= _MAX_FULL_DECODE_FRAMES:
        gops = _decode_gops(track, scan, set(usable_indices), retain_frames=False)
        usable_indices = [index for frames in gops for index in frames]
    missing_count = _count_missing_frames(timestamps, [is_intact for *_, is_intact in packets])
    size_ratio = max(read_declared_size(track.reader, track.format, track.stream) / track.reader.size, 1)
    expected_count = max((len(packets) + missing_count) * size_ratio - excluded_count, 1)
    usable_indices.sort(key=timestamps.__getitem__)
    usable_fraction = min(len(usable_indices) / expected_count, 1)
    return replace(scan, usable_indices=usable_indices, usable_fraction=usable_fraction)


def _count_missing_frames(timestamps: list[int], intact_mask: list[bool]) -> float:
    """Estimate the number of frames that would fill the timestamp gaps next to damaged packets."""
    order = sorted(range(len(timestamps)), key=timestamps.__getitem__)
    steps = [timestamps[later] - timestamps[earlier] for earlier, later in pairwise(order)]
    median_step = median(steps) if steps else 1
    return sum(
        max(step / median_step - 1, 0)
        for step, index in zip(steps, order, strict=False)
        if not all(intact_mask[max(index - 4, 0) : index + 5])
    )


def _decode_gops(
    track: Track, scan: _PacketScan, requested_indices: Collection[int], *, retain_frames: bool = True
) -> Iterator[dict[int, av.VideoFrame | None]]:
    """Yield, for each group of pictures, the requested frames that decode correctly, by packet index."""
    keyframes = scan.keyframe_indices
    last_indices = {keyframes[bisect_right(keyframes, i) - 1]: i for i in sorted(requested_indices)}
    track.rewind()
    gop = None
    for index, (packet, _) in enumerate(track.read_checked_packets()):
        if index in last_indices:
            gop = _GopDecoder(track, index, requested_indices, retain_frames)
        if gop and scan.timestamps[index] >= scan.timestamps[gop.keyframe_index]:
            packet.pts = index  # identifies the decoded frame
            gop.decode_packet(packet, index)
        if gop and index == last_indices[gop.keyframe_index]:
            yield gop.flush_frames()
            gop = None


class _GopDecoder:
    """Decodes one group of pictures, up to its first corrupt frame."""

    def __init__(
        self, track: Track, keyframe_index: int, requested_indices: Collection[int], retain_frames: bool
    ) -> None:
        self.keyframe_index = keyframe_index
        self._track, self._requested_indices, self._retain_frames = track, requested_indices, retain_frames
        self._has_intra_frame = False  # after damage, a demuxer may flag any packet as a keyframe
        self._frames: dict[int, av.VideoFrame | None] = {}
        self._first_corrupt_index = inf
        track.decoder.flush_buffers()

    def decode_packet(self, packet: av.Packet | None, index: int) -> None:
        if packet is not None and index > self._first_corrupt_index:
            return
        log = ErrorLog()
        frames = None
        with suppress(av.FFmpegError):
            frames = self._track.decode_packet(packet)
        if frames is None or log.pop_error():
            self._first_corrupt_index = min(self._first_corrupt_index, index)
        for frame in frames or ():
            self._has_intra_frame |= frame.pts == self.keyframe_index and frame.pict_type == PictureType.I
            if frame.is_corrupt or frame.pts is None:
                self._first_corrupt_index = min(self._first_corrupt_index, frame.pts or 0)
            elif frame.pts in self._requested_indices:
                self._frames[frame.pts] = frame if self._retain_frames else None

    def flush_frames(self) -> dict[int, av.VideoFrame | None]:
        self.decode_packet(None, max(self._frames, default=self.keyframe_index))
        if not self._has_intra_frame:
            return {}
        return {index: frame for index, frame in self._frames.items() if index < self._first_corrupt_index}
