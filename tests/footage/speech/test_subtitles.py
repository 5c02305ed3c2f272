"""Subtitle files as other tools write them."""

import pytest

from footage.errors import VideoError
from footage.io.storage import Location
from footage.speech.subtitles import read_subtitles
from tests.support.libraries import write_shaded_clip
from tests.support.subtitles import format_srt

SRT = format_srt(
    (1, 3.5, "<i>The café closes</i>\nat midnight"),
    (3.6, 5, "on Fridays & Sundays."),
    (577, 580, "My physician told me to rest."),
)
PASSAGES = [
    (1, 5, "The café closes at midnight on Fridays & Sundays."),
    (577, 580, "My physician told me to rest."),
]
VTT = """WEBVTT
Kind: captions

STYLE
::cue { color: white }

NOTE Confidence: 0.9

7c1d-42/8-0
0:0:1.0 --> 0:0:3.500 line:0
The<00:00:01.400><c> café</c><00:00:01.800><c> closes</c>
at midnight

NOTE Confidence: 0.8

7c1d-42/9-0
00:03.600 --> 00:05.000
on Fridays &amp; Sundays.

00:09:37.000 --> 00:09:40.000
My physician told me to rest.
"""
ASS = r"""[Script Info]
ScriptType: v4.00+

[V4+ Styles]

[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
Comment: 0,0:00:00.00,0:00:01.00,Default,,0,0,0,,to be checked
Dialogue: 0,0:09:37.00,0:09:40.00,Default,,0,0,0,,My physician told me to rest.
Dialogue: 0,0:00:01.00,0:00:05.00,Default,,0,0,0,,{\i1}The café closes{\i0}\Nat midnight on Fridays & Sundays.
Dialogue: 0,0:00:08.00,0:00:09.00,Default,,0,0,0,,{\p1}m 0 0 l 50 0 50 50{\p0}
"""
ENCODED_FILES = {
    "a.srt": SRT.encode(),
    "bom.srt": SRT.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf16.srt": SRT.encode("utf-16"),
    "a.vtt": VTT.encode(),
    "a.ass": ASS.encode(),
}


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return Location.from_path(write_shaded_clip(tmp_path_factory.mktemp("video") / "a.mp4", 30))


@pytest.fixture
def read_texts(video, tmp_path):
    """Read each text as one subtitle file. A warning fails the test unless `on_warning` is given."""

    def read_passages(*texts, on_warning=pytest.fail):
        paths = [tmp_path / f"{index}.srt" for index in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_subtitles(video, list(map(str, paths)), on_warning=on_warning)

    return read_passages


@pytest.mark.parametrize("name", ENCODED_FILES)
def test_formats_and_encodings(read_texts, name):
    assert read_texts(ENCODED_FILES[name]) == PASSAGES


def test_each_turn_starts_with_its_speaker(read_texts):
    cues = ("Host", "Shall we start"), ("Host", "with the budget"), ("Guest", "Yes."), ("Host", "Good.")
    text = "WEBVTT\n\n" + "".join(
        f"00:0{index}.000 --> 00:0{index + 1}.000\n<v {speaker}>{line}</v>\n\n"
        for index, (speaker, line) in enumerate(cues)
    )
    expected = [(0, 2, "Host: Shall we start with the budget"), (2, 3, "Guest: Yes."), (3, 4, "Host: Good.")]
    assert read_texts(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "WEBVTT\n\n00:00:01,000 --> 00:00:03,500\nOne two.\n\n0:0:8 --> 00:00:09.0000001\nThree.",
        "WEBVTT\n\na\n00:01.000 --> 00:03.500\nOne two.\n \nb\n00:08.000 --> 00:09.000\nThree.",
        "WEBVTT\n\n00:01.000 --> 00:03.500\n\nOne two.\n\n00:08.000 --> 00:09.000\n\nThree.",
        "WEBVTT\n\n00:00.000 --> 00:01.000\n\na\n00:01.000 --> 00:03.500\n{\\an8}One two.\n\n"
        "00:08.000 --> 00:09.000\n<ruby>Three<rt>3</rt></ruby>.",
        "1\n00:00:01,000 --> 00:00:03,500\nOne<00:00:01.400> two<00:00:01.800>.\n\n"
        "2\n00:08,000 --> 00:09,000\nThree.",
    ],
    ids=["timestamps", "line of spaces", "blank line before payload", "markup", "srt"],
)
def test_nonstandard_cue_syntax(read_texts, text):
    assert read_texts(text) == [(1, 3.5, "One two."), (8, 9, "Three.")]


def test_every_speaker_of_one_cue_is_named(read_texts):
    text = "WEBVTT\n\n00:01.000 --> 00:03.000\n<v Host>Ready?</v>\n<v.loud Guest>Yes.</v>"
    assert read_texts(text) == [(1, 3, "Host: Ready? Guest: Yes.")]


LINES = ["so we mix the flour", "then add two large eggs", "and bake it until golden"]


@pytest.mark.parametrize(
    "cues",
    [
        [(0, 2, LINES[0]), (2, 4, "\n".join(LINES[:2])), (4, 6, "\n".join(LINES))],
        [
            *((0, 1.99, f" \n{LINES[0]}"), (1.99, 2, LINES[0])),
            *((2, 3.99, "\n".join(LINES[:2])), (3.99, 4, LINES[1]), (4, 6, "\n".join(LINES[1:]))),
        ],
        [
            *((0, 1, LINES[0][:7]), (1, 2, LINES[0]), (2, 3, f"{LINES[0]}\nthen")),
            *((3, 4, "\n".join(LINES[:2])), (4, 6, "\n".join(LINES[1:]))),
        ],
        [(0, 1, f"<u>so</u>{LINES[0][2:]}"), (1, 2, LINES[0]), (2, 4, LINES[1]), (4, 6, LINES[2])],
    ],
    ids=["roll-up", "automatic", "incremental", "highlighted"],
)
def test_a_line_that_stays_on_screen_is_read_once(read_texts, cues):
    assert read_texts(format_srt(*cues)) == [(0, 2, LINES[0]), (2, 4, LINES[1]), (4, 6, LINES[2])]


def test_a_line_that_is_spoken_again_is_read_again(read_texts):
    cues = [(0, 2, "Open the door now."), (9, 11, "Open the door now."), (20, 21, "No"), (30, 31, "Nobody")]
    assert read_texts(format_srt(*cues)) == cues


@pytest.mark.parametrize(
    "lines",
    [
        ["火车马上就要开了", "你买票了吗\uff1f", "我们快点上车吧"],
        ["電車が来ました。", "急いでください。", "席が空いています。"],
        ["รถไฟกำลังจะออก", "คุณซื้อตั๋วหรือยัง", "รีบขึ้นรถกันเถอะ"],
    ],
)
def test_scripts_without_spaces_have_a_passage_per_cue(read_texts, lines):
    cues = [(3 * index, 3 * index + 3, line) for index, line in enumerate(lines)]
    assert read_texts(format_srt(*cues)) == cues


@pytest.mark.parametrize(
    "template",
    [
        '<font size="28">SrtCnt : {0}, DiffTime : 33ms\n2025-03-02 08:15:0{0},120,450\n[iso : 200]</font>',
        "F/2.8, SS 320, ISO 100, EV 0, GPS (8.61{0}, 47.2, 18), D {0}.5m, H 12.0m, H.S 3.1m/s",
        "signal:4 ch:1 flightTime:{0} uavBat:16.4V delay:27ms bitrate:25.4Mbps",
        "$GPRMC,08150{0}.00,A,4807.038,N,01131.000,E,22.4,84.4,020325,,,A*6A",
        "2025/03/02 08:15:0{0}",
    ],
)
def test_telemetry_has_no_passages(read_texts, template):
    cues = [(second, second + 1, template.format(second)) for second in range(4)]
    assert read_texts(format_srt(*cues)) == []


def test_speech_with_numbers_is_not_telemetry(read_texts):
    cues = [(3 * index, 3 * index + 2, f"Flight 2{index} leaves at 10:4{index}.") for index in range(4)]
    assert read_texts(format_srt(*cues)) == cues


@pytest.mark.parametrize(
    "text",
    [
        "A transcript without times.",
        "WEBVTT\nA transcript.",
        "WEBVTT\n\n1 --> 2\nHello.",
        ASS[:150],
        "<html/>",
    ],
)
def test_content_without_a_valid_cue_is_an_error(read_texts, text):
    with pytest.raises(VideoError, match=r"subtitles: 0\.srt has no valid"):
        read_texts(text)


def test_an_empty_file_is_no_error(read_texts):
    assert read_texts("", "\n", "WEBVTT\nKind: captions\n\n", "WEBVTT\n\nNOTE a\nb\n\nNOTE c\n") == []


def test_unreadable_files_and_cues_are_reported_and_the_rest_is_read(read_texts):
    messages = []
    partly_invalid = f"{VTT}\n10:00 --> 10:01\nHello.\n"
    assert read_texts(SRT.encode("cp1252"), partly_invalid, on_warning=messages.append) == PASSAGES
    assert sorted(messages) == [
        "subtitles: 0.srt is not UTF-8. Save it as UTF-8.",
        "subtitles: 1.srt has invalid times in 1 of its cues. Correct them.",
    ]
