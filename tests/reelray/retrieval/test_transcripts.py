"""Subtitles and speech, end to end: extraction, re-extraction and search."""

import shutil
import subprocess
import sys

import av
import numpy as np
import pandas as pd
import pytest

import reelray
from footage.catalog.sources import Catalog
from footage.encoders.text import TextEncoder
from footage.io.storage import Location
from footage.speech.sources import PASSAGE_ENCODER
from footage.speech.whisper import Transcriber, prepare_whisper_model
from footage.video.audio import read_audio
from footage.video.cutting import cut_clip
from reelray.models.predictor import Predictor
from reelray.settings.extract import DecodeSettings
from reelray.workspace.layout import Workspace
from tests.footage.speech.test_subtitles import PASSAGES, SRT
from tests.support.guard import NetworkGuard
from tests.support.libraries import write_catalog_csv, write_library, write_shaded_clip
from tests.support.processes import run_cli, start_process, wait_until
from tests.support.subtitles import format_srt
from tests.support.videos import load_photograph, write_video
from tests.support.voices import SAMPLE_RATE, synthesize_speech, write_video_with_audio

WHISPER = "openai/whisper-tiny"


def load_passages(workspace, name="subtitles"):
    table = reelray.load_features(workspace, name).to_pandas()
    return list(table[["seconds", "end", "text"]].itertuples(index=False, name=None)) if len(table) else []


def test_subtitles_are_read_by_default_and_again_when_they_change(tmp_path):
    videos, workspace = tmp_path / "videos", tmp_path / "ws"
    for level, name in enumerate(["a.mp4", "a.b.mp4"]):
        write_shaded_clip(videos / name, level + 30)

    def run_extract():
        return reelray.extract(videos, workspace=workspace, backbone="colour")

    assert run_extract().features == ["colour"]
    (videos / "a.b.en.srt").write_text(SRT)
    assert (run_extract().extracted, run_extract().extracted) == (1, 0)
    assert load_passages(workspace) == PASSAGES
    assert reelray.search("physician", workspace=workspace).hits[0].video == "a.b.mp4"

    (videos / "a.b.en.srt").write_bytes(SRT.encode("cp1252"))
    assert run_extract().failures == {"a.b.mp4": "subtitles: a.b.en.srt is not UTF-8. Save it as UTF-8."}
    summaries = reelray.status(workspace=workspace).features
    assert [(summary.name, summary.videos) for summary in summaries] == [("colour", 2)]
    (videos / "a.b.en.srt").write_text(SRT.replace("physician", "dentist"))
    assert run_extract().failures == {}
    assert "dentist" in load_passages(workspace)[1][2]

    (videos / "a.b.mp4").rename(videos / "c.mp4")
    (videos / "a.b.en.srt").unlink()
    run_extract()
    assert load_passages(workspace) == []


def test_extract_names_the_subtitle_files_that_it_cannot_use(tmp_path):
    videos = tmp_path / "videos"
    write_shaded_clip(videos / "a.mp4", 30).with_suffix(".en.srt").write_text(SRT)
    (videos / "a.fr.srt").write_bytes(SRT.encode("cp1252"))
    (videos / "archive").mkdir()
    (videos / "archive" / "b.srt").write_text(SRT)
    process = run_cli("extract", videos, "-w", tmp_path / "ws", "--backbone", "colour")
    assert "a.fr.srt is not UTF-8" in process.stdout + process.stderr
    assert "archive/b.srt" in process.stdout + process.stderr
    assert load_passages(tmp_path / "ws") == PASSAGES


@pytest.fixture(scope="module")
def subtitled_workspace(tmp_path_factory):
    directory = tmp_path_factory.mktemp("subtitled")
    for name in ("cat", "rocket"):
        write_video(directory / f"{name}.mp4", [load_photograph(name)] * 2, rate=1)
    lines = ["今日は天気がいいですね。", "הַכֶּלֶב רָץ בַּגִּנָּה", "Voici le vélo d'Aurélie.", "Yeah, okay."]
    cues = [(1200 + 10 * index, 1202 + 10 * index, line) for index, line in enumerate(lines)]
    (directory / "rocket.srt").write_text(SRT + format_srt(*cues))
    reelray.extract(directory, workspace=directory / "ws", backbone="clip")
    return directory / "ws"


@pytest.mark.parametrize(
    ("query", "start"),
    [
        ("CAFE closes", 1),
        ("the doctor said I should relax", 577),
        ("mi médico me dijo que descansara", 577),
        ("天気", 1200),
        ("הכלב רץ", 1210),
        ("a dog runs in the garden", 1210),
        ("aurelie", 1220),
    ],
)
def test_passages_match_by_phrase_and_by_embedding(subtitled_workspace, query, start):
    result = reelray.search(query, workspace=subtitled_workspace)
    assert (result.hits[0].video, result.hits[0].start, result.matches_well) == ("rocket.mp4", start, True)
    assert result.hits[0].text


@pytest.mark.parametrize("name", ["Lodz", "Okonkwo"])
def test_an_unknown_name_matches_no_filler(subtitled_workspace, name):
    assert reelray.search(name, workspace=subtitled_workspace).matches_well is False


def test_one_query_searches_frames_and_transcripts(subtitled_workspace):
    best_hit = reelray.search("a cat", workspace=subtitled_workspace).hits[0]
    assert (best_hit.video, best_hit.text) == ("cat.mp4", "")
    output = run_cli("search", "told me to rest", "-w", subtitled_workspace, "--top", 1).stdout
    assert "9:37 to 9:40" in output and "My physician told me to rest." in output
    hits = reelray.search("told me to rest", workspace=subtitled_workspace, within="cat.mp4").hits
    assert not any(hit.text for hit in hits)


def test_subtitles_can_be_trained_and_tuned_on(tmp_path, monkeypatch):
    catalog, workspace = write_library(tmp_path / "videos"), tmp_path / "ws"
    table = pd.read_csv(catalog)
    lines = [f"Now we cook the {food}." for food in ["soup", "bread", "rice", "pie", "stew"] * 2]
    lines += [f"Our team has won the {sport}." for sport in ["goal", "match", "race", "league", "cup"] * 2]
    for video, line in zip(table["video"], lines, strict=True):
        (catalog.parent / video).with_suffix(".srt").write_text(format_srt((0, 1, line)))
    write_catalog_csv(table.assign(score=table["half"].eq("first") + table.index / 100), catalog)
    options = {"label": "half", "score": "score", "features": "subtitles", "model": "ridge"}
    with monkeypatch.context() as patch:
        patch.setattr("footage.speech.sidecars._PARSER_VERSION", 1)
        assert reelray.run(catalog, workspace=workspace, backbone="colour", **options).figures[0].value == 1
    assert reelray.extract(catalog, workspace=workspace).extracted == 20  # by the newer parser

    write_shaded_clip(tmp_path / "new/a.mp4", 99).with_suffix(".srt").write_text(
        format_srt((0, 1, "Bake a cake."))
    )
    write_shaded_clip(tmp_path / "new/silent.mp4", 98)
    predicted = reelray.predict(tmp_path / "new", workspace=workspace)
    assert predicted.table["half"][0] == "first" and predicted.table["score"][0] > 0.6
    assert list(predicted.failures) == ["silent.mp4"]

    for shard in workspace.glob("features/*/[0-9]*.parquet"):
        shard.write_bytes(b"")  # an upload reads none of the library, however large that is
    names, predictor = ["a.mp4", "silent.mp4"], Predictor(Workspace(workspace))
    upload = Catalog(
        "it", names, [Location.from_path(tmp_path / "new" / name) for name in names], is_upload=True
    )
    assert predictor.predict(upload, DecodeSettings()).table.equals(predicted.table)
    with pytest.raises(reelray.InputError, match="Add subtitles"):
        predictor.predict(upload.take_rows([1]), DecodeSettings())


@pytest.fixture(scope="module")
def talk(tmp_path_factory):
    lines = {2: "The train leaves the station at midnight.", 250: "Please water the flowers in the garden."}
    return write_video_with_audio(tmp_path_factory.mktemp("talk") / "talk.mp4", synthesize_speech(lines))


def write_audio_file(path, text):
    frame = av.AudioFrame.from_ndarray(synthesize_speech({1: text}, seconds=5)[None], "fltp", "mono")
    frame.sample_rate, frame.pts = SAMPLE_RATE, 0
    with av.open(path, "w") as container:
        stream = container.add_stream("aac", rate=SAMPLE_RATE, layout="mono")
        container.mux([*stream.encode(frame), *stream.encode()])


def test_speech_is_transcribed_on_ray_and_silence_is_no_failure(talk, tmp_path):
    videos, workspace = tmp_path / "videos", tmp_path / "ws"
    write_shaded_clip(videos / "silent.mp4", 30)
    shutil.copy(talk, videos)
    times = np.arange(20 * SAMPLE_RATE) / SAMPLE_RATE
    chords = sum(
        np.sin(2 * np.pi * 220 * 2 ** ((times * 2 // 1 % 5 + step) / 12) * times) for step in (0, 4, 7)
    )
    data = write_video_with_audio(videos / "music.mp4", (chords / 6).astype(np.float32)).read_bytes()
    with av.open(str(videos / "music.mp4")) as container:
        packets = [(packet.pos, packet.size) for packet in container.demux(audio=0) if packet.size]
    corrupt_data = bytearray(data)
    for position, size in packets:
        corrupt_data[position : position + size] = b"\xff" * size
    (videos / "corrupt.mp4").write_bytes(corrupt_data)

    result = reelray.extract(videos, workspace=workspace, backbone="colour", speech_model=WHISPER, workers=1)
    assert (result.extracted, result.failures) == (4, {})
    first, second = load_passages(workspace, "speech")
    assert "station at midnight" in first[2] and first[0] == pytest.approx(2, abs=0.7)
    assert "water the flowers" in second[2] and second[0] == pytest.approx(250, abs=0.7)
    assert reelray.extract(videos, workspace=workspace).up_to_date == 4
    hit = reelray.search("give the plants a drink", workspace=workspace).hits[0]
    assert (hit.video, hit.text) == ("talk.mp4", second[2])


def test_audio_only_files_are_searchable_and_have_no_frames(tmp_path):
    source, workspace = tmp_path / "source", tmp_path / "ws"
    source.mkdir()
    write_audio_file(source / "podcast.m4a", "The train leaves the station at midnight.")
    write_audio_file(source / "memo.mp4", "Please water the flowers in the garden.")
    result = reelray.extract(source, workspace=workspace, backbone="colour", speech_model=WHISPER)
    assert (result.extracted, result.failures) == (2, {})
    assert reelray.search("at midnight", workspace=workspace).hits[0].path == str(source / "podcast.m4a")

    write_shaded_clip(source / "video.mp4", 30)
    (source / "podcast.m4a").unlink()
    result = reelray.extract(source, workspace=workspace, prune=True)
    assert (result.extracted, result.up_to_date, result.pruned, result.failures) == (1, 1, 1, {})
    assert [hit.video for hit in reelray.search("the flowers", workspace=workspace).hits] == ["memo.mp4"]
    assert set(reelray.load_features(workspace, "colour")["video"].to_pylist()) == {"video.mp4"}


def test_transcribing_reaches_no_other_host(talk, tmp_path):
    prepare_whisper_model(WHISPER)
    TextEncoder(PASSAGE_ENCODER, device="cpu")
    guard = NetworkGuard(tmp_path)
    program = f"""if True:
        import sys, time, reelray
        reelray.extract({str(talk)!r}, workspace="ws", backbone="colour", speech_model={WHISPER!r})
        assert "onnxruntime" in sys.modules
        assert "midnight" in reelray.search("train", workspace="ws").hits[0].text
        time.sleep(12)  # onnxruntime's first telemetry request comes 9 s after its import
    """
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=guard.environment, check=True)
    assert guard.read_attempts() == []
    assert not list(guard.home_directory.iterdir())


def test_a_transcription_resumes_after_its_last_block(talk, tmp_path, monkeypatch):
    blocking_program = (
        "import time, footage.extraction.worker as w, reelray.cli as c; w.SAVE_INTERVAL_SECONDS = 0\n"
        f"from {Transcriber.__module__} import Transcriber; run = Transcriber.__call__\n"
        "Transcriber.__call__ = lambda self, x, start: time.sleep(start) or run(self, x, start)\n"
        "c.main()"
    )
    reelray.extract(talk, workspace=tmp_path / "ws", backbone="colour")
    arguments = ["extract", talk, "-w", tmp_path / "ws", "--speech-model", WHISPER]
    with start_process(*arguments, program=[sys.executable, "-c", blocking_program]):
        wait_until(lambda: list(tmp_path.glob("ws/extraction/unfinished/*.safetensors")))
    starts, transcribe = [], Transcriber.__call__
    monkeypatch.setattr(
        Transcriber, "__call__", lambda self, x, start: starts.append(start) or transcribe(self, x, start)
    )
    reelray.extract(talk, workspace=tmp_path / "ws")
    assert len(starts) == 1 and starts[0] > 200
    assert len(load_passages(tmp_path / "ws", "speech")) == 2


def test_an_exported_clip_has_its_audio(talk, tmp_path):
    (tmp_path / "clip.mp4").write_bytes(cut_clip(Location.from_path(talk), 248, 254))
    samples = np.concatenate(
        list(read_audio(Location.from_path(tmp_path / "clip.mp4"), 8000, "mono")), axis=1
    )[0]
    assert len(samples) / 8000 == pytest.approx(6, abs=0.1)
    assert np.flatnonzero(np.abs(samples) > 0.05)[0] / 8000 == pytest.approx(2, abs=0.25)


def test_without_the_extra_the_error_names_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "faster_whisper", None)
    video = write_shaded_clip(tmp_path / "a.mp4", 30)
    with pytest.raises(reelray.InputError, match=r"reelray\[speech\]"):
        reelray.extract(video, workspace=tmp_path / "ws", backbone="colour", speech=True)
