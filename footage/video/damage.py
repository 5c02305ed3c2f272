"""Detect truncation and holes (zero-filled byte ranges), most of which FFmpeg decodes without an error."""

import math
import re
import struct

import av

from footage.errors import VideoError
from footage.io.reader import MediaReader

REPAIR_HINT = "Copy the file again, or re-encode it with ffmpeg."

# An unfinished download or a bad disk leaves a run of zeros. Each pattern matches a run its codecs forbid.
_START_CODE_CODECS = ("h264", "hevc", "mpeg1video", "mpeg2video", "mpeg4")
_START_CODE_HOLE = re.compile(rb"^\0{64}|\0{64}[^\0\x01]")  # padding would end in a start code
_PADDED_HOLE = re.compile(rb"^\0{64}")  # AVC-Intra fills frames to a fixed size
_LENIENT_CODECS = ("av1", "flv", "h263", "msmpeg4", "vp8", "vp9", "wmv1", "wmv2")  # report no error at a hole
_LENIENT_HOLE = re.compile(rb"^\0{8}|\0{256}[^\0]")
_ZEROS = bytes(8)  # in every pattern, and much faster to search for
_DISK_BLOCK_BYTES = 512
_MAX_PADDING_BYTES = 2**20
_TS_PACKET_BYTES, _TS_SYNC = 188, b"G"
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")


class VideoDamageError(VideoError):
    """The video is damaged, but some of its frames may be usable."""

    cause = ""


def make_damage_error(cause: str) -> VideoDamageError:
    error = VideoDamageError(f"damaged: {cause}. {REPAIR_HINT}")
    error.cause = cause
    return error


def get_unpadded_size(reader: MediaReader, format: str, stream: av.VideoStream) -> int:
    """Return the file size without the zeros that fill its last block, which demuxers report as damage."""
    if reader.size % _DISK_BLOCK_BYTES or format not in ("asf", "flv", "matroska", "mpegts"):
        return reader.size
    tail = reader.read_at(max(reader.size - _MAX_PADDING_BYTES, 0), _MAX_PADDING_BYTES)
    end = reader.size - len(tail) + len(tail.rstrip(b"\0"))
    if format == "mpegts" and any(tail) and _has_ts_sync(reader.read_at(0, 512)):
        return min(end + -end % _TS_PACKET_BYTES, reader.size)
    declared = read_declared_size(reader, format, stream)
    return declared if end <= declared < reader.size else reader.size


def check_file_size(reader: MediaReader, format: str, stream: av.VideoStream) -> None:
    """Raise `VideoDamageError` if the file is smaller than its container declares."""
    if reader.size < (expected_size := read_declared_size(reader, format, stream)):
        raise make_damage_error(f"it is cut short, at {reader.size:,} of {expected_size:,} bytes or more")


def read_declared_size(reader: MediaReader, format: str, stream: av.VideoStream) -> int:
    """Return the size in bytes that the container declares, or 0 if it has none, as in a live recording."""
    head = reader.read_at(0, 4096)
    if format == "mov" and len(stream.index_entries):
        last = stream.index_entries[len(stream.index_entries) - 1]
        return int(last.pos + last.size)
    if format == "avi":
        declared = int.from_bytes(head[4:8], "little")
        return 0 if declared == 2**32 - 1 else declared
    if format == "matroska" and 4 < (offset := head.find(b"\x18\x53\x80\x67") + 4) < len(head):
        length = 9 - head[offset].bit_length()  # of the segment's size, which is all ones if unknown
        declared = int.from_bytes(head[offset : offset + length]) % 2 ** (7 * length)
        return 0 if declared == 2 ** (7 * length) - 1 else offset + length + declared
    if format == "flv" and (match := re.search(rb"\0\x08filesize\0(.{8})", head, re.DOTALL)):
        (size,) = struct.unpack(">d", match[1])
        return int(size) if math.isfinite(size) else 0
    if format == "asf" and (offset := head.find(_ASF_FILE_PROPERTIES)) >= 0:
        is_broadcast = int.from_bytes(head[offset + 88 : offset + 92], "little") & 1
        return 0 if is_broadcast else int.from_bytes(head[offset + 40 : offset + 48], "little")
    if format == "mpegts" and _has_ts_sync(head[:512]):
        return reader.size + -reader.size % _TS_PACKET_BYTES
    return 0


def check_log(format: str, error: tuple[int, str, str] | None) -> None:
    """Raise `VideoDamageError` if `error` comes from a demuxer that skips the data it cannot parse."""
    if error is None:
        return
    _, source, message = error
    skips_data = format in ("asf", "flv", "matroska") or (format == "avi" and "tag [0]" in message)
    if skips_data and source.startswith(format):
        raise make_damage_error(f"it is broken or cut short ({message.strip().rstrip('.')})")


def check_packet(packet: av.Packet, format: str, decoder: av.VideoCodecContext) -> None:
    if packet.is_corrupt and format not in ("mpegts", "mpeg"):  # there, concatenation sets the flag
        raise make_damage_error("it is cut short within a frame")
    if hole := _get_hole_pattern(decoder):
        data = bytes(packet)
        first_zeros = data.find(_ZEROS)
        has_no_length = data.startswith(bytes(4)) and _get_length_prefix_size(decoder)
        is_suspect = has_no_length or (first_zeros >= 0 and hole.search(data, first_zeros))
        if is_suspect and not _is_only_padded(data, decoder):
            raise make_damage_error("part of a frame is blank")


def has_hole_between(previous: av.Packet, packet: av.Packet, format: str, reader: MediaReader) -> bool:
    """Return whether zeroed packets precede `packet`. Demuxers log those only while probing, if at all."""
    if previous.pos is None or packet.pos is None:
        return False
    position = previous.pos + previous.size
    if format in ("flv", "matroska"):
        gap_bytes = reader.read_at(position, min(max(packet.pos - position, 0), _MAX_PADDING_BYTES))
        is_late = (packet.dts or 0) - (previous.dts or 0) > 1.5 * (previous.duration or 0)
        return is_late and bytes(64) in gap_bytes
    if format != "avi":
        return False
    while (position := position + position % 2) < packet.pos:  # from chunk to chunk, of any track
        header = reader.read_at(position, 8)
        if len(header) < 8 or 0 in header[:4]:
            return True
        is_list = header[:4] in (b"LIST", b"RIFF")
        position += 12 if is_list else 8 + int.from_bytes(header[4:], "little")
    return False


def _get_length_prefix_size(decoder: av.VideoCodecContext) -> int:
    """Return the size in bytes of the length prefix of an H.264 or HEVC NAL unit, or 0 if it has none."""
    header = decoder.extradata or b""
    offset = {"h264": 4, "hevc": 21}.get(decoder.codec.canonical_name, len(header))
    return (header[offset] & 3) + 1 if offset < len(header) and header[0] == 1 else 0


def _is_only_padded(data: bytes, decoder: av.VideoCodecContext) -> bool:
    """Return whether every run of zeros in `data` is at the end of a NAL unit, where it is valid."""
    size = _get_length_prefix_size(decoder)
    position = 0
    while position < len(data):
        length = int.from_bytes(data[position : position + size])
        position += size + length
        if not length or position > len(data) or bytes(3) in data[position - length : position].rstrip(b"\0"):
            return False
    return True


def _get_hole_pattern(decoder: av.VideoCodecContext) -> re.Pattern[bytes] | None:
    codec = decoder.codec.canonical_name
    if codec in _START_CODE_CODECS:
        return _PADDED_HOLE if "Intra" in (decoder.profile or "") else _START_CODE_HOLE
    return _LENIENT_HOLE if codec.startswith(_LENIENT_CODECS) else None


def check_continuity(
    previous: av.Packet | None, packet: av.Packet, dts_step: int, reader: MediaReader
) -> None:
    """Raise if a transport stream loses sync at a gap. `dts_step` is the raw step from `previous`."""
    if previous is None or previous.pos is None:
        return
    is_suspect = dts_step > 1.5 * (previous.duration or math.inf) or previous.is_corrupt
    if is_suspect and previous.pos % _TS_PACKET_BYTES == 0 and _has_ts_sync(reader.read_at(0, 512)):
        byte_count = min(max((packet.pos or 0) - previous.pos, 2**16), 2**22)
        if not _has_ts_sync(reader.read_at(previous.pos, byte_count)):
            raise make_damage_error(f"packets are missing after byte {previous.pos:,}")


def check_packet_count(packet_count: int, stream: av.VideoStream) -> None:
    if packet_count < (indexed_count := sum(entry.size > 0 for entry in stream.index_entries)):
        raise make_damage_error(f"only {packet_count:,} of its {indexed_count:,} indexed frames are present")


def _has_ts_sync(data: bytes) -> bool:
    return not data[::_TS_PACKET_BYTES].strip(_TS_SYNC)
