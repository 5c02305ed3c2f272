"""Read the cues inside a video file: its text tracks, and CEA-608 captions in its video packets."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import islice
from typing import Any

import av
from pysubs2 import SSAEvent

from footage.errors import VideoError
from footage.io.reader import MediaReader
from footage.io.storage import Location
from footage.speech.cues import Cue, get_plain_text
from footage.video.demuxing import open_demuxer
from footage.video.track import open_container

_PROBED_PACKET_COUNT = 4  # a captioned stream carries caption data, or padding, in every frame
_A53_HEADER = re.compile(rb"GA94\x03([\x40-\x5f\xc0-\xdf]).", re.DOTALL)  # ATSC A/53: flags and cc_count
_ERASE_DISPLAY = b"\xfc\x94\x2c"


def read_embedded_tracks(
    video: Location, on_progress: Callable[[], None], on_warning: Callable[[str], None]
) -> list[list[Cue]]:
    """Return the cues of each track. No frame is decoded. `on_warning` receives each read error."""
    has_text_tracks, has_captions = _probe_tracks(video)
    if not (has_text_tracks or has_captions):
        return []
    tracks: dict[int, list[Cue]] = defaultdict(list)
    captions = defaultdict(list)
    end_seconds, invalid_count = 0.0, 0
    with open_demuxer(video, on_progress) as demuxer:
        streams = _get_text_streams(demuxer.container)
        if has_captions and demuxer.video_stream:
            streams.append(demuxer.video_stream)
        try:
            for packet in demuxer.read_packets(streams):
                if not packet.size or packet.pts is None:
                    continue
                start = float(packet.pts * packet.time_base)
                end = start + float((packet.duration or 0) * packet.time_base)
                end_seconds = max(end_seconds, end)
                stream: Any = packet.stream
                if stream.type == "video":
                    captions[stream.index].append((start, _extract_caption_data(packet)))
                elif stream.codec_context.name == "cc_dec":
                    captions[stream.index].append((start, bytes(packet)))
                else:
                    try:
                        tracks[stream.index] += [Cue(start, end, _parse_dialogue(s)) for s in packet.decode()]
                    except av.InvalidDataError:
                        invalid_count += 1
        except MemoryError:
            raise
        except av.FFmpegError as error:
            cause = error.strerror
            on_warning(f"subtitles: its text tracks are unreadable after {end_seconds:.0f} s ({cause}).")
    if invalid_count:
        on_warning(f"subtitles: {invalid_count} of its embedded cues are malformed or not UTF-8.")
    return [*tracks.values(), *(list(_decode_captions(data, end_seconds)) for data in captions.values())]


def _probe_tracks(video: Location) -> tuple[bool, bool]:
    """Return whether `video` has text tracks, and whether its first packets carry captions."""
    has_text_tracks = has_captions = False
    # The frame pass reports a file that is not media. `MediaReader` raises storage errors outside `suppress`.
    with MediaReader(video) as reader, suppress(VideoError), open_container(reader) as container:
        has_text_tracks = bool(_get_text_streams(container))
        packets = container.demux(container.streams.video) if container.streams.video else ()
        try:
            has_captions = any(map(_extract_caption_data, islice(packets, _PROBED_PACKET_COUNT)))
        except av.FFmpegError as error:
            if isinstance(error, MemoryError):
                raise
    return has_text_tracks, has_captions


def _get_text_streams(container: Any) -> list[Any]:
    return [s for s in container.streams.subtitles if s.codec_context and s.codec_context.codec.text_sub]


def _parse_dialogue(subtitle: Any) -> str:
    """Return the text of `subtitle`: the ninth field of the ASS event to which FFmpeg decodes it."""
    return get_plain_text(SSAEvent(text=subtitle.ass.decode(errors="replace").split(",", 8)[-1]))


def _extract_caption_data(packet: av.Packet) -> bytes:
    """Return the cc_data triplets of an H.264, HEVC, MPEG-2 or AV1 packet.

    Each triplet starts with marker bits, so the data contains no emulation prevention bytes.
    """
    data = bytes(packet)
    headers = _A53_HEADER.finditer(data)
    return b"".join(data[header.end() : header.end() + 3 * (header[1][0] & 0x1F)] for header in headers)


def _decode_captions(chunks: list[tuple[float, bytes]], end_seconds: float) -> Iterator[Cue]:
    """Decode CEA-608 `chunks` of (seconds, cc_data). FFmpeg emits a caption only once it is erased."""
    decoder: Any = av.CodecContext.create("cc_dec", "r")
    decoder.pkt_timebase, decoder.options = Fraction(1, 1000), {"data_field": "first"}
    for seconds, data in [*sorted(chunks, key=lambda chunk: chunk[0]), (end_seconds, _ERASE_DISPLAY)]:
        packet = av.Packet(data)
        packet.pts = round(seconds * 1000)
        if data and (subtitles := decoder.decode2(packet)):
            start = subtitles.pts / av.time_base
            yield from (Cue(start, seconds, _parse_dialogue(subtitle)) for subtitle in subtitles)
