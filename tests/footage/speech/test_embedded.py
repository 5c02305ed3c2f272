"""Text tracks and CEA-608 captions inside a video file."""

import io
import re
from fractions import Fraction
from itertools import batched

import av
import numpy as np
import pytest

from footage.errors import StorageError
from footage.io.reader import MediaReader
from footage.io.storage import Location
from footage.speech.subtitles import read_subtitles
from tests.footage.speech.test_subtitles import ASS, PASSAGES, SRT
from tests.support.videos import make_numbered_frame, write_video

RATE = 30
LINES = ["RAIN IS DUE ON TUESDAY", "ALL FERRIES ARE DELAYED", "SCHOOLS STAY OPEN TODAY"]
LOAD, ROLL_UP, ERASE, RETURN, CLEAR, SHOW, BOTTOM_ROW = (f"\x14{code}" for code in " %,-./p")
POP_ON = {1 + 2 * index: f"{LOAD}{CLEAR}{BOTTOM_ROW}{line:24}{SHOW}" for index, line in enumerate(LINES)}
ROLLING = {1 + 2 * index: f"{ROLL_UP}{RETURN}{BOTTOM_ROW}{line:24}" for index, line in enumerate(LINES)}


def encode_cea608(text):
    """Return byte pairs with odd parity."""
    return [
        bytes(ord(c) | (ord(c).bit_count() + 1) % 2 << 7 for c in pair)
        for pair in batched(text, 2, strict=True)
    ]


def add_track(video_path, subtitle_path, output_path):
    with av.open(video_path) as video, av.open(subtitle_path) as text, av.open(output_path, "w") as output:
        streams = [output.add_stream_from_template(source.streams[0]) for source in (video, text)]
        for source, stream in zip((video, text), streams, strict=True):
            for packet in source.demux():
                if packet.size:
                    packet.stream = stream
                    output.mux(packet)
    return Location.from_path(output_path)


def write_captioned_video(path, codec, commands_by_second):
    """Write 7 s with B-frames, and one byte pair of ATSC A/53 data in each frame."""
    pairs = {
        second * RATE + index: pair
        for second, commands in commands_by_second.items()
        for index, pair in enumerate(encode_cea608(commands))
    }
    with av.open(path, "w") as output:
        stream = output.add_stream(codec, rate=RATE, width=96, height=64, options={"bf": "2"})
        frames = [
            av.VideoFrame.from_ndarray(make_numbered_frame(index), "rgb24") for index in range(7 * RATE)
        ]
        for packet in [packet for frame in [*frames, None] for packet in stream.encode(frame)]:
            user_data = b"GA94\x03\x42\xff\xfd\x80\x80\xfc" + pairs.get(packet.pts, b"\x80\x80") + b"\xff"
            if codec == "mpeg2video":
                unit, first_slice = b"\xb2" + user_data, rb"\0\0\x01\x01"
            else:
                unit = b"\x06\x04%c\xb5\0\x31%b\x80" % (len(user_data) + 3, user_data)
                first_slice = rb"\0\0\x01[\x01\x21\x41\x65]"
            data = bytes(packet)
            offset = re.search(first_slice, data).start()
            captioned = av.Packet(data[:offset] + b"\0\0\x01" + unit + data[offset:])
            captioned.pts, captioned.dts, captioned.is_keyframe = packet.pts, packet.dts, packet.is_keyframe
            captioned.stream, captioned.time_base = stream, Fraction(1, RATE)
            output.mux(captioned)
    with av.open(path) as container:  # FFmpeg's decoder confirms that the data is well-formed
        assert "A53_CC" in next(container.decode(video=0)).side_data
    return Location.from_path(path)


@pytest.mark.parametrize(("name", "text"), [("a.srt", SRT), ("a.ass", ASS)], ids=["srt", "ass"])
def test_a_text_track_equals_its_file(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    video = add_track(write_video(tmp_path / "a.mp4", 20, rate=1), tmp_path / name, tmp_path / "a.mkv")
    assert read_subtitles(video, []) == PASSAGES


def test_an_undecodable_cue_does_not_discard_the_others(tmp_path):
    (tmp_path / "a.srt").write_bytes(SRT.encode("cp1252"))
    video = add_track(write_video(tmp_path / "a.mp4", 2, rate=1), tmp_path / "a.srt", tmp_path / "a.mkv")
    messages = []
    assert read_subtitles(video, [], on_warning=messages.append)[-1] == PASSAGES[-1]
    assert messages == ["subtitles: 1 of its embedded cues are malformed or not UTF-8."]


@pytest.mark.parametrize(
    ("name", "codec"), [("a.ts", "libx264"), ("a.mp4", "libx264"), ("a.mpg", "mpeg2video")]
)
@pytest.mark.parametrize("commands", [POP_ON, ROLLING], ids=["pop-on", "roll-up"])
def test_captions_in_video_packets(tmp_path, name, codec, commands):
    starts, ends, texts = zip(
        *read_subtitles(write_captioned_video(tmp_path / name, codec, commands), []), strict=True
    )
    delay = 0.5 if commands is POP_ON else 0  # 15 byte pairs precede SHOW
    assert list(texts) == LINES
    assert starts == pytest.approx([1 + delay, 3 + delay, 5 + delay], abs=0.1)
    assert ends == pytest.approx([3 + delay, 5 + delay, 7], abs=0.1)


def test_a_quicktime_caption_track(tmp_path):
    commands = {1: POP_ON[1], 3: ERASE, 5: POP_ON[3], 8: ERASE}
    (tmp_path / "a.scc").write_text(
        "Scenarist_SCC V1.0\n\n"
        + "".join(f"00:00:0{s}:00\t{b''.join(encode_cea608(c)).hex(' ', 2)}\n\n" for s, c in commands.items())
    )
    video = add_track(write_video(tmp_path / "a.mp4", 10, rate=1), tmp_path / "a.scc", tmp_path / "a.mov")
    assert read_subtitles(video, []) == [(1, 3, LINES[0]), (5, 8, LINES[1])]


def test_a_video_without_captions_is_not_read_through(tmp_path, monkeypatch):
    frames = np.random.default_rng(0).integers(0, 256, (100, 64, 96, 3), np.uint8)
    path = write_video(tmp_path / "a.mp4", list(frames), options={"qp": "0"})
    byte_counts, read_at = [], MediaReader.read_at
    monkeypatch.setattr(MediaReader, "read_at", lambda *args: byte_counts.append(args[2]) or read_at(*args))
    assert read_subtitles(Location.from_path(path), []) == []
    assert sum(byte_counts) < path.stat().st_size / 4


def test_a_storage_error_is_raised_and_not_treated_as_no_subtitles(tmp_path, monkeypatch):
    class FailingFile(io.BytesIO):
        def size(self):
            return 2**20

        def read_at(self, count, position):
            raise OSError("connection reset")

    monkeypatch.setattr(Location, "open", lambda self: FailingFile())
    with pytest.raises(StorageError, match="connection reset"):
        read_subtitles(Location.from_path(tmp_path / "a.mp4"), [])
