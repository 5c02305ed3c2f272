"""Thumbnails, playback and clips of the workspace's own videos, which a request can name only by id."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from queue import LifoQueue
from typing import Annotated, Literal
from urllib.parse import quote

import av
from fastapi import APIRouter, Header, HTTPException, Query
from fastapi.responses import Response, StreamingResponse

from footage.features.shards import ShardEntry
from footage.io.identity import is_indexed_file
from footage.io.inventory import VideoFile
from footage.io.media import is_image
from footage.io.storage import Location
from footage.video.demuxing import open_demuxer
from footage.video.supervisor import Decoder
from reelray.retrieval.output import format_clip_name
from reelray.retrieval.searcher import open_searcher
from reelray.workspace.layout import Workspace

MAX_CLIP_SECONDS = 300
MAX_RANGE_BYTES = 8 * 2**20  # Ray Serve buffers a whole response. A player requests the next range itself.
_CHUNK_BYTES = 2**20
_DECODE_TIMEOUT_SECONDS = 600
_PREVIEW_HEIGHT = 540
_THUMBNAIL_SIZE, _LARGE_THUMBNAIL_SIZE = (480, 360), (1600, 1200)
_BROWSER_MEDIA_TYPES = {
    **dict.fromkeys((".mp4", ".m4v", ".mov", ".m4a", ".m4b"), "video/mp4"),
    **dict.fromkeys((".webm", ".weba"), "video/webm"),
    **dict.fromkeys((".oga", ".ogg", ".opus"), "audio/ogg"),
    ".aac": "audio/aac",
    ".flac": "audio/flac",
    ".mp3": "audio/mpeg",
    ".wav": "audio/wav",
}
_BYTE_RANGE = re.compile(r"bytes=(\d{0,18})-(\d{0,18})")
_demuxer_lock = threading.Lock()  # opening a file changes and restores PyAV's global log level

VideoId = Annotated[str, Query(description="A video's id, as in a hit.")]
Seconds = Annotated[float, Query(ge=0, le=10**7)]


@dataclass(frozen=True)
class Playback:
    way: Literal["picture", "file", "audio", "clips"]  # `file` and `audio` play /video, `clips` plays /clip
    seconds: float  # the duration


@dataclass(frozen=True)
class _Header:
    has_native_timestamps: bool  # a browser's `currentTime` equals the timestamps of hits and clips
    duration_seconds: float | None


class DecoderPool:
    """Up to `size` supervised decoders, each started on first use."""

    def __init__(self, size: int) -> None:
        self._idle: LifoQueue[Decoder | None] = LifoQueue()
        self._started: list[Decoder] = []
        for _ in range(size):
            self._idle.put(None)

    @contextmanager
    def borrow_decoder(self) -> Iterator[Decoder]:
        decoder = self._idle.get()
        try:
            if decoder is None:
                decoder = Decoder(_DECODE_TIMEOUT_SECONDS)
                self._started.append(decoder)
            yield decoder
        finally:
            self._idle.put(decoder)

    def close(self) -> None:
        for decoder in self._started:
            decoder.close()


def create_media_router(workspace: Workspace, decoders: DecoderPool, buffers_responses: bool) -> APIRouter:
    router = APIRouter(tags=["media"])

    def decode_thumbnail(file: VideoFile, seconds: float, size: tuple[int, int]) -> bytes:
        with decoders.borrow_decoder() as decoder:
            (jpeg,) = decoder.read_thumbnails(Location.from_path(file.uri), [seconds], size).values()
        return jpeg

    decode_cached_thumbnail = lru_cache(maxsize=2000)(decode_thumbnail)

    @router.get("/thumbnail", response_class=Response)
    def get_thumbnail(video: VideoId, seconds: Seconds = 0, large: bool = False) -> Response:
        """Return the frame that is displayed at `seconds`, as a JPEG."""
        file = _find_entry(workspace, video).video
        if large:
            jpeg = decode_thumbnail(file, seconds, _LARGE_THUMBNAIL_SIZE)
        else:
            jpeg = decode_cached_thumbnail(file, seconds, _THUMBNAIL_SIZE)
        return Response(jpeg, media_type="image/jpeg", headers={"Cache-Control": "private, max-age=60"})

    @router.get("/playback")
    def get_playback(video: VideoId) -> Playback:
        """Return the playback method and the duration of `video`."""
        entry = _find_entry(workspace, video)
        location = Location.from_path(entry.video.uri)
        searcher = open_searcher(workspace)
        duration_seconds = entry.duration_seconds
        if duration_seconds is None and video not in searcher.features:  # an audio-only file
            duration_seconds = _read_header(entry.video).duration_seconds
        if duration_seconds is None:  # stored by format 1 or 2, or the header has no duration
            ((_, rows),) = searcher.videos.scan_videos([video])
            timestamps = [*rows.seconds, *(passage.end for passage in rows.transcript[-1:])] or [0]
            last_interval = timestamps[-1] - timestamps[-2] if len(timestamps) > 1 else 2
            duration_seconds = float(timestamps[-1] + min(last_interval, 4) / 2)
        if is_image(location.name) and entry.row_count == 1:
            return Playback("picture", 0)
        if location.suffix not in _BROWSER_MEDIA_TYPES or not _read_header(entry.video).has_native_timestamps:
            return Playback("clips", duration_seconds)
        return Playback("file" if video in searcher.features else "audio", duration_seconds)

    @router.get("/video", response_class=Response)
    def get_video(video: VideoId, byte_range: Annotated[str, Header(alias="range")] = "") -> Response:
        """Return the original file, if a browser can play it. A `Range` response holds at most 8 MiB."""
        file = _find_entry(workspace, video).video
        location = Location.from_path(file.uri)
        if not (media_type := _BROWSER_MEDIA_TYPES.get(location.suffix)):
            raise HTTPException(415, "A browser cannot play this format. Request /api/clip instead.")
        start, end = _parse_byte_range(byte_range, file.size) if byte_range else (0, file.size)
        if buffers_responses and end - start > MAX_RANGE_BYTES:
            raise HTTPException(400, f"This server sends a file of {file.size:,} bytes only by `Range`.")
        headers = {"Accept-Ranges": "bytes", "Content-Length": str(end - start)}
        if byte_range:
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{file.size}"
        chunks = _read_chunks(location, start, end)
        return StreamingResponse(chunks, 206 if byte_range else 200, headers, media_type)

    @router.get("/clip", response_class=Response)
    def get_clip(video: VideoId, start: Seconds, end: Seconds, preview: bool = False) -> Response:
        """Return `start` to `end` of `video` as an MP4, trimmed to its duration. `preview` downscales it."""
        if not 0 < end - start <= MAX_CLIP_SECONDS:
            raise HTTPException(
                400, f"A clip must end after its start, and last at most {MAX_CLIP_SECONDS} s."
            )
        location = Location.from_path(_find_entry(workspace, video).video.uri)
        with decoders.borrow_decoder() as decoder:
            mp4 = decoder.cut_clip(location, start, end, _PREVIEW_HEIGHT if preview else None)
        disposition = f"attachment; filename*=UTF-8''{quote(format_clip_name(location, start))}.mp4"
        return Response(mp4, media_type="video/mp4", headers={"Content-Disposition": disposition})

    return router


def _find_entry(workspace: Workspace, video: str) -> ShardEntry:
    """Return the entry of `video`. Raises 404 if it has no file, and 410 if that is not the indexed one."""
    entry = open_searcher(workspace).videos.entries.get(video)
    if entry is None:
        raise HTTPException(404, "This workspace has no video of that id. Search again for a current one.")
    if not entry.video.uri:
        raise HTTPException(404, "Only this video's features were imported. Extract its file to see it.")
    if not is_indexed_file(entry.video):
        raise HTTPException(
            410, "Its file has moved or changed. Restore it, or run `reelray extract` on its current path."
        )
    return entry


@lru_cache(maxsize=2000)
def _read_header(file: VideoFile) -> _Header:
    with _demuxer_lock, open_demuxer(Location.from_path(file.uri)) as demuxer:
        duration = demuxer.container.duration
        return _Header(demuxer.has_native_timestamps, duration / av.time_base if duration else None)


def _parse_byte_range(header: str, size: int) -> tuple[int, int]:
    """Return the [start, end) that the Range `header` requests of `size` bytes, capped at MAX_RANGE_BYTES."""
    first, last = match.groups() if (match := _BYTE_RANGE.fullmatch(header)) else ("", "")
    start = int(first) if first else max(size - int(last or 0), 0)
    end = min(int(last) + 1, size) if first and last else size
    if start >= end:
        raise HTTPException(
            416, "`Range` must be one range within the file.", {"Content-Range": f"bytes */{size}"}
        )
    return start, min(end, start + MAX_RANGE_BYTES)


def _read_chunks(location: Location, start: int, end: int) -> Iterator[bytes]:
    with location.open() as file:
        for position in range(start, end, _CHUNK_BYTES):
            yield file.read_at(min(_CHUNK_BYTES, end - position), position)
