"""Decode only the frames displayed at given timestamps, or every frame of a track."""

from bisect import bisect_left, bisect_right, insort
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, groupby
from math import inf

import av

from footage.video.damage import make_damage_error
from footage.video.timelines import IndexedTimeline, IrregularTrackError, ScannedTimeline
from footage.video.track import Track

_SKIPPING_CODECS = frozenset({"h264", "hevc", "mpeg2video"})  # can skip non-reference frames
_INTERLACED = range(2, 6)  # AVFieldOrder; a packet may then hold only half of a frame


def is_interlaced(track: Track) -> bool:
    return track.decoder.field_order in _INTERLACED


def decode_frames_at(
    timeline: IndexedTimeline | ScannedTimeline, timestamps: list[int], *, exact: bool
) -> Iterator[av.VideoFrame]:
    """Yield the frame displayed at each of the sorted `timestamps`, decoding from the preceding keyframe."""
    track = timeline.track

    def find_keyframe_index(pts: int) -> int:
        return max(bisect_right(timeline.keyframes, pts) - 1, 0)

    if track.codec == "h264" and timestamps and find_keyframe_index(timestamps[0]):
        with suppress(av.FFmpegError):  # only the first packet names the encoder, whose bugs FFmpeg emulates
            packet = next(timeline.read_from_keyframe(0))
            track.decoder.flush_buffers()
            track.decoder.skip_frame = "ALL"
            track.decode_packet(packet)
        track.decoder.skip_frame = "DEFAULT"
    for keyframe_index, group in groupby(timestamps, find_keyframe_index):
        targets, packets = list(group), timeline.read_from_keyframe(keyframe_index)
        first_packet = next(packets)
        if first_packet.pts is None:
            raise IrregularTrackError
        if not exact and targets == [timeline.keyframes[keyframe_index]]:
            targets = [first_packet.pts]  # the keyframe is requested, and an index only estimates its pts
        elif keyframe_index and first_packet.pts > targets[0]:
            packets = timeline.read_from_keyframe(keyframe_index - 1)
            first_packet = next(packets)
        try:
            yield from _decode_targets(track, chain([first_packet], packets), deque(targets))
        except av.FFmpegError as error:
            raise IrregularTrackError from error


def _decode_targets(
    track: Track, packets: Iterable[av.Packet], targets: deque[int]
) -> Iterator[av.VideoFrame]:
    """Decode `packets`, which start at a keyframe, and yield a frame for each timestamp in `targets`."""
    is_progressive = not is_interlaced(track)
    can_skip = is_progressive and track.codec in _SKIPPING_CODECS
    submitted_pts: list[int] = []  # sorted
    displayed_frame: av.VideoFrame | None = None

    def find_displayed_pts(target: int) -> int | None:
        index = bisect_right(submitted_pts, target)
        return submitted_pts[index - 1] if index else None

    def decode_packets() -> Iterator[av.VideoFrame]:
        track.decoder.flush_buffers()
        for packet in packets:
            if packet.pts is None:
                raise IrregularTrackError
            if not packet.is_discard:
                insort(submitted_pts, packet.pts)
            if can_skip:
                index = bisect_left(targets, packet.pts)
                may_be_displayed = index < len(targets) and find_displayed_pts(targets[index]) == packet.pts
                track.decoder.skip_frame = "DEFAULT" if may_be_displayed else "NONREF"
            yield from track.decode_packet(packet)
            if is_progressive and all(find_displayed_pts(target) == target for target in reversed(targets)):
                break
        yield from track.decode_packet(None)

    def resolve_target() -> av.VideoFrame:
        target = targets.popleft()
        if displayed_frame is None or (can_skip and displayed_frame.pts != find_displayed_pts(target)):
            raise IrregularTrackError
        return displayed_frame

    for frame in decode_packets():
        last_pts = -inf if displayed_frame is None else displayed_frame.pts or 0
        if frame.pts is None or frame.pts <= last_pts or frame.is_corrupt:
            raise IrregularTrackError
        while targets and targets[0] < frame.pts:
            yield resolve_target()
        displayed_frame = frame
        if targets and targets[0] == frame.pts:
            yield resolve_target()
        if not targets:
            return
    while targets:
        yield resolve_target()


def decode_all_frames(track: Track) -> Iterator[av.VideoFrame]:
    """Yield every frame from the first keyframe, in display order. Damage raises `VideoDamageError`."""
    track.rewind()
    frame_count, first_keyframe = 0, None
    for packet in chain(track.read_packets(), [None]):
        if first_keyframe is None and packet is not None and packet.is_keyframe:
            first_keyframe = packet
        try:
            frames = track.decode_packet(packet)
        except av.FFmpegError as error:
            if packet is not None and _is_leading_frame(packet.pts, first_keyframe):
                continue
            cause = f"it cannot be decoded after frame {frame_count} ({error.strerror})"
            raise make_damage_error(cause) from error
        for frame in frames:
            if not frame.is_corrupt:
                frame_count += 1
                yield frame
            elif not _is_leading_frame(frame.pts, first_keyframe):
                raise make_damage_error(f"frame {frame_count} is corrupt")


def _is_leading_frame(pts: int | None, first_keyframe: av.Packet | None) -> bool:
    """Return whether `pts` precedes `first_keyframe`. Such a frame may reference frames that are absent."""
    if first_keyframe is None:
        return True
    return pts is not None and first_keyframe.pts is not None and pts < first_keyframe.pts
