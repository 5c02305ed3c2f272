"""A track's frame and keyframe timestamps, from its index or from all its packets, and access by keyframe.

Timestamps are in the track's time base. Anything that contradicts a timeline raises `IrregularTrackError`,
and the caller falls back to a slower strategy.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice, pairwise

import av

from footage.video.clock import find_first_frame_pts
from footage.video.track import Track

_MAX_REORDER_PACKETS = 32  # more than any codec reorders
_MAX_CACHED_BYTES = 64 * 2**20  # the packets of a smaller track are read only once


class IrregularTrackError(Exception):
    """The track's index, timestamps or packets do not match the frames that it decodes to."""


class IndexedTimeline:
    """Reads the start, the last group of pictures, and the requested keyframes."""

    def __init__(self, track: Track) -> None:
        self.track = track
        packets = track.read_packets()
        head = list(islice(packets, _MAX_REORDER_PACKETS // 4))
        if not head or not head[0].is_keyframe or head[0].pts is None:
            raise IrregularTrackError
        self.start_pts, first_pts = _require_first_frame_pts(track, chain(head, packets)), head[0].pts
        self._seek_track(first_pts)  # Matroska reads its cues only now
        self._read_index(first_pts)
        tail = self.read_from_keyframe(len(self.keyframes) - 1)
        get_duration = track.clock.get_packet_duration
        end_times = (p.pts + get_duration(p) for p in tail if not p.is_discard and p.pts is not None)
        self.end_pts = max(end_times, default=self.start_pts)
        self._read_index(first_pts)  # it has grown, if it was incomplete
        if self.end_pts <= self.start_pts:
            raise IrregularTrackError

    def read_from_keyframe(self, keyframe_index: int) -> Iterator[av.Packet]:
        """Seek to a keyframe and return the packets from it. Demuxers seek by pts or by dts, so try both."""
        index_timestamp, keyframe_pts = self._index_timestamps[keyframe_index], self.keyframes[keyframe_index]
        next_timestamp = self._index_timestamps[min(keyframe_index + 1, len(self._index_timestamps) - 1)]
        for target in (max(keyframe_pts, (index_timestamp + next_timestamp) // 2), index_timestamp):
            self._seek_track(target)
            packets = self.track.read_packets()
            for packet in packets:
                timestamp = packet.pts if self.track.format == "matroska" else packet.dts
                if timestamp is None or timestamp > index_timestamp:
                    break
                if timestamp == index_timestamp and packet.is_keyframe:
                    return chain([packet], packets)
        raise IrregularTrackError

    def _read_index(self, first_pts: int) -> None:
        timestamps = [entry.timestamp for entry in self.track.stream.index_entries if entry.is_keyframe]
        if not timestamps or not _is_increasing(timestamps):
            raise IrregularTrackError
        self._index_timestamps = timestamps
        # These estimates may be off by a frame.
        self.keyframes = [timestamp + first_pts - timestamps[0] for timestamp in timestamps]

    def _seek_track(self, target: int) -> None:
        try:
            self.track.seek(target)
        except av.FFmpegError as error:
            raise IrregularTrackError from error


class ScannedTimeline:
    """Reads every packet, or stops soon after `frame_count` frames and clears `is_complete`. Never seeks."""

    def __init__(self, track: Track, frame_count: int | None = None) -> None:
        self.track = track
        self.timestamps: list[int] = []
        self.keyframes: list[int] = []
        self.end_pts = self._max_pts = 0
        self._keyframe_positions: list[int] = []  # of keyframes, among the packets
        self._cache: deque[av.Packet] = deque()  # the latest packets; all of them, if the track is small
        self._packets, self._read_count = track.read_packets(), 0
        self.is_complete = True
        byte_count = 0
        for packet in self._packets:
            byte_count += packet.size
            if byte_count > _MAX_CACHED_BYTES and self._cache.maxlen is None:
                self._cache = deque(maxlen=2 * _MAX_REORDER_PACKETS)
            self._record_packet(packet)
            if frame_count is not None and len(self.timestamps) > frame_count + _MAX_REORDER_PACKETS:
                self.is_complete = False
                break
        self.timestamps.sort()
        if not self.keyframes or not _is_increasing(self.keyframes) or not _is_increasing(self.timestamps):
            raise IrregularTrackError
        if self._cache.maxlen is None and any(packet.is_corrupt for packet in self._cache):
            raise IrregularTrackError
        self.start_pts = _require_first_frame_pts(track, self.read_from_keyframe(0))
        self.timestamps = [pts for pts in self.timestamps if pts >= self.start_pts]
        if not self.timestamps:
            raise IrregularTrackError

    def read_from_keyframe(self, keyframe_index: int) -> Iterator[av.Packet]:
        position = self._keyframe_positions[keyframe_index]
        if position < self._read_count - len(self._cache):
            self.track.rewind()
            self._packets, self._read_count = self.track.read_packets(), 0
            self._cache.clear()
        yield from list(islice(self._cache, max(position - self._read_count + len(self._cache), 0), None))
        for packet in self._packets:
            self._cache.append(packet)
            self._read_count += 1
            if self._read_count > position:
                yield packet

    def _record_packet(self, packet: av.Packet) -> None:
        if packet.is_keyframe or self.keyframes:  # nothing before the first keyframe can be decoded
            if packet.pts is None:
                raise IrregularTrackError
            if packet.is_keyframe:
                self.keyframes.append(packet.pts)
                self._keyframe_positions.append(self._read_count)
            if not packet.is_discard:
                if not self.timestamps or packet.pts > self._max_pts:
                    self._max_pts = packet.pts
                    self.end_pts = packet.pts + self.track.clock.get_packet_duration(packet)
                self.timestamps.append(packet.pts)
        self._cache.append(packet)
        self._read_count += 1


def _require_first_frame_pts(track: Track, packets: Iterable[av.Packet]) -> int:
    if (pts := find_first_frame_pts(packets, track.decoder)) is None:
        raise IrregularTrackError
    return pts


def _is_increasing(timestamps: list[int]) -> bool:
    return all(a < b for a, b in pairwise(timestamps))
