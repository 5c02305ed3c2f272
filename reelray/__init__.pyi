# Written by `make stubs` from the settings classes. Do not edit.
import os
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy
import pyarrow

from footage.errors import InputError as InputError
from footage.errors import ReelrayError as ReelrayError
from reelray.commands.frames import SampledFrames
from reelray.commands.import_features import ImportResult
from reelray.commands.predict import PredictResult
from reelray.commands.report import ReportResult
from reelray.commands.run import RunResult
from reelray.results import CommandResult, Diagnosis, ExtractResult, ScoredResult, Status
from reelray.retrieval.query import SearchResult

__all__ = [
    "InputError",
    "ReelrayError",
    "dashboard",
    "demo",
    "doctor",
    "embed_texts",
    "embed_videos",
    "evaluate",
    "extract",
    "import_features",
    "load_features",
    "predict",
    "report",
    "run",
    "sample_frames",
    "search",
    "serve",
    "status",
    "sweep",
    "tag",
    "train",
    "tune",
]

def check_packages() -> None: ...
def dashboard(
    *,
    workspace: str | os.PathLike[str],
    tensorboard_port: int | None = None,
    optuna_port: int | None = None,
    verbose: bool = False,
    config: str | os.PathLike[str] | None = None,
) -> CommandResult:
    """Serve optuna-dashboard and TensorBoard on this machine until Ctrl-C, during a job or after it.

    Example: reelray dashboard -w ws

    Args:
        workspace: The directory or URI of the workspace.
        tensorboard_port: By default 6006, or any free port.
        optuna_port: By default 8080, or any free port.
        verbose: Show Ray's logs, and the traceback of an error.
        config: A TOML file of settings. Keyword arguments override it.
    """

def demo(
    *,
    workspace: str | os.PathLike[str] = "out/demo",
    max_workers: int | None = None,
    workers: int | None = None,
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto",
    verbose: bool = False,
    config: str | os.PathLike[str] | None = None,
) -> RunResult:
    """Render a few dozen clips with synthetic captions and labels, and run the main job on them.

    Example: reelray demo -w out/demo

    Args:
        workspace: The directory or URI of the workspace.
        max_workers: The most workers that a stage may grow a cluster to. By default, all it allows.
        workers: Ray workers. By default each stage chooses from the cluster.
        device: Where networks run.
        verbose: Show Ray's logs, and the traceback of an error.
        config: A TOML file of settings. Keyword arguments override it.
    """

def doctor(
    *,
    workspace: str | os.PathLike[str] | None = None,
    repair: bool = False,
    cluster: str | None = None,
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto",
    verbose: bool = False,
    config: str | os.PathLike[str] | None = None,
) -> Diagnosis:
    """Check this machine, and a workspace or cluster if one is given. Each problem comes with its fix.

    Example: reelray doctor -w ws --repair

    Args:
        workspace: The directory or URI of the workspace.
        repair: Read the whole workspace, and rebuild what is damaged where that is possible.
        cluster: A Ray cluster to check, as HOST:PORT or http://HOST:8265. By default RAY_ADDRESS.
        device: Where networks run.
        verbose: Show Ray's logs, and the traceback of an error.
        config: A TOML file of settings. Keyword arguments override it.
    """

def embed_texts(
    texts: str | Iterable[str],
    *,
    workspace: str | os.PathLike[str],
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto",
    verbose: bool = False,
    config: str | os.PathLike[str] | None = None,
) -> numpy.ndarray:
    """Embed `texts` in the space of `embed_videos`, where a dot product is a cosine similarity.

    Args:
        texts: One text, or an iterable of texts.
        workspace: The directory or URI of the workspace.
        device: Where networks run.
        verbose: Show Ray's logs, and the traceback of an error.
        config: A TOML file of settings. Keyword arguments override it.

    Returns:
        Unit vectors of shape (texts, width), in order.

    Raises:
        InputError: The workspace has no features with a text encoder, and no text model.
    """

def embed_videos(
    source: str | os.PathLike[str],
    *,
    workspace: str | os.PathLike[str],
    retry_failed: bool = False,
    max_failures: int = 0,
    timeout: float = 3600,
    sheet: str | None = None,
    tables: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    table: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    videos: str | os.PathLike[str] | None = None,
    video: str = "video",
    max_workers: int | None = None,
    workers: int | None = None,
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto",
    verbose: bool = False,
    config: str | os.PathLike[str] | None = None,
) -> numpy.ndarray:
    """Embed the videos of `source`, without adding them to the workspace.

    Args:
        source: A video, a directory or a catalog; local or s3://.
        workspace: The directory or URI of the workspace.
        retry_failed: Try videos that failed before again.
        max_failures: More failed videos than this give exit status 3.
        timeout: Seconds of decoding after which a video fails.
        sheet: The sheet of an xlsx catalog.
        tables: A further table, joined by video id. Repeats.
        table: An alias of `tables`.
        videos: The folder in which the catalog's file names or stems are.
        video: The catalog's column of video paths.
        max_workers: The most workers that a stage may grow a cluster to. By default, all it allows.
        workers: Ray workers. By default each stage chooses from the cluster.
        device: Where networks run.
        verbose: Show Ray's logs, and the traceback of an error.
        config: A TOML file of settings. Keyword arguments override it.

    Returns:
        Unit vectors of shape (videos, width), in the order of `source`.

    Raises:
        InputError: A video cannot be decoded, or the workspace has no features.
    """

def evaluate(
    source: str | os.PathLike[str],
    *,
    workspace: str | os.PathLike[str],
    group: str | None = None,
    retry_failed: bool = False,
    max_failures: int = 0,
    timeout: float = 3600,
    sheet: str | None = None,
    tables: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    table: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    videos: str | os.PathLike[str] | None = None,
    video: str = "video",
    max_workers: int | None = None,
    workers: int | None = None,
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto",
    verbose: bool = False,
    config: str | os.PathLike[str] | None = None,
) -> ScoredResult:
    """Score the trained models on another labelled catalog, whose columns have the same names.

    Example: reelray evaluate this-quarter.csv -w ws

    Args:
        source: A video, a directory or a catalog; local or s3://.
        workspace: The directory or URI of the workspace.
        group: A column of related rows, which the intervals then respect.
        retry_failed: Try videos that failed before again.
        max_failures: More failed videos than this give exit status 3.
        timeout: Seconds of decoding after which a video fails.
        sheet: The sheet of an xlsx catalog.
        tables: A further table, joined by video id. Repeats.
        table: An alias of `tables`.
        videos: The folder in which the catalog's file names or stems are.
        video: The catalog's column of video paths.
        max_workers: The most workers that a stage may grow a cluster to. By default, all it allows.
        workers: Ray workers. By default each stage chooses from the cluster.
        device: Where networks run.
        verbose: Show Ray's logs, and the traceback of an error.
        config: A TOML file of settings. Keyword arguments override it.
    """

def extract(
    source: str | os.PathLike[str],
    *,
    workspace: str | os.PathLike[str],
    dry_run: bool = False,
    prune: bool = False,
    name: str | None = None,
    views: int = 0,
    speech_model: str | os.PathLike[str] | None = None,
    speech: bool = False,
    precision: Literal["auto", "float32", "bfloat16", "int8"] | None = None,
    exact: bool = False,
    frames: int | Sequence[int] = (),
    segments: int | None = None,
    every: float | None = None,
    backbones: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    backbone: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    retry_failed: bool = False,
    max_failures: int = 0,
    timeout: float = 3600,
    sheet: str | None = None,
    tables: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    table: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    videos: str | os.PathLike[str] | None = None,
    video: str = "video",
    max_workers: int | None = None,
    workers: int | None = None,
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto",
    preset: Literal["paper"] | None = None,
    verbose: bool = False,
    config: str | os.PathLike[str] | None = None,
) -> ExtractResult:
    """Store frame features for a video, a folder or a catalog. Only new and changed videos are read.

    Without --backbone or sampling options, it continues the feature sets that the workspace has.

    Example: reelray extract films/ -w ws --backbone resnet50 --segments 64

    Args:
        source: A video, a directory or a catalog; local or s3://.
        workspace: The directory or URI of the workspace.
        dry_run: Say what would be done, and change nothing.
        prune: Delete superseded sets, and the features of videos not in this source.
        name: The feature set's name, if not the backbone's.
        views: Also store this many crops and flips of each frame.
        speech_model: A Whisper model on the hub, or a folder. By default openai/whisper-base.
        speech: Transcribe the sound, for search. A workspace then goes on doing so.
        precision: The networks' arithmetic. A new workspace has auto: int8 where that is accurate.
        exact: Take the frame at each segment's centre, never a keyframe near it.
        frames: Zero-based frame indices in place of segments, such as 0,56,112.
        segments: A fixed number of frames from each video, in place of --every.
        every: Seconds between frames. A new workspace takes one every 2.
        backbones: siglip2 (the default), clip (faster), resnet50, another model, or a folder. Repeats.
        backbone: An alias of `backbones`.
        retry_failed: Try videos that failed before again.
        max_failures: More failed videos than this give exit status 3.
        timeout: Seconds of decoding after which a video fails.
        sheet: The sheet of an xlsx catalog.
        tables: A further table, joined by video id. Repeats.
        table: An alias of `tables`.
        videos: The folder in which the catalog's file names or stems are.
        video: The catalog's column of video paths.
        max_workers: The most workers that a stage may grow a cluster to. By default, all it allows.
        workers: Ray workers. By default each stage chooses from the cluster.
        device: Where networks run.
        preset: Give each stage its paper's settings.
        verbose: Show Ray's logs, and the traceback of an error.
        config: A TOML file of settings. Keyword arguments override it.
    """

def import_features(
    files: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    *,
    workspace: str | os.PathLike[str],
    extension: str = ".webm",
    video: str = "video",
    name: str | None = None,
    verbose: bool = False,
    config: str | os.PathLike[str] | None = None,
) -> ImportResult:
    """Import features that were computed elsewhere, to tune on or predict from.

    Args:
        files: Parquet or npz files of ids and vectors, one .npy or .npz file per video, MediaEval's feature
            directories, or directories that hold those. A video's array is (width,) or (frames, width).
        workspace: The workspace directory or URI. Videos are added to the feature set of the same name.
        extension: Appended to an id that comes from a file name. Only MediaEval's ids get the default.
        video: The column or array of video ids.
        name: The feature set's name, if not the file's or folder's.
        verbose: Show Ray's logs, and the traceback of an error.
        config: A TOML file of settings. Keyword arguments override it.

    Returns:
        A result whose `videos` is the number of imported videos, by feature set.

    Raises:
        InputError: A file holds no valid features, its width differs from the set's, or the set was
            extracted from videos. That set is left unchanged.
    """

def load_features(workspace: str | os.PathLike[str], name: str) -> pyarrow.lib.Table:
    """Read the feature set `name` from `workspace`.

    Returns:
        A row for each frame, sorted by id and then time: `video`, `seconds` and `vector` (float32).
        Transcript sets also have `end`, in seconds, and `text`.

    Raises:
        InputError: The workspace or the feature set does not exist.
    """

def predict(
    source: str | os.PathLike[str],
    *,
    workspace: str | os.PathLike[str],
    format: Literal["table", "mediaeval"] = "table",
    timeline: bool = False,
    output: str | os.PathLike[str] | None = None,
    retry_failed: bool = False,
    max_failures: int = 0,
    timeout: float = 3600,
    sheet: str | None = None,
    tables: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    table: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    videos: str | os.PathLike[str] | None = None,
    video: str = "video",
    max_workers: int | None = None,
    workers: int | None = None,
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto",
    verbose: bool = False,
    config: str | os.PathLike[str] | None = None,
) -> PredictResult:
    """Predict every trained target for a video, a folder or a catalog. The videos are not trained on.

    Example: reelray predict new-cuts/ -w ws -o predictions.csv

    Args:
        source: A video, a directory or a catalog; local or s3://.
        workspace: The directory or URI of the workspace.
        format: mediaeval writes a run file for each score: id, score, 1.
        timeline: Also write OUTPUT-timeline, with a score for each sampled moment.
        output: The file to write: .csv, .parquet, or .html to compare the videos.
        retry_failed: Try videos that failed before again.
        max_failures: More failed videos than this give exit status 3.
        timeout: Seconds of decoding after which a video fails.
        sheet: The sheet of an xlsx catalog.
        tables: A further table, joined by video id. Repeats.
        table: An alias of `tables`.
        videos: The folder in which the catalog's file names or stems are.
        video: The catalog's column of video paths.
        max_workers: The most workers that a stage may grow a cluster to. By default, all it allows.
        workers: Ray workers. By default each stage chooses from the cluster.
        device: Where networks run.
        verbose: Show Ray's logs, and the traceback of an error.
        config: A TOML file of settings. Keyword arguments override it.
    """

def report(
    *, workspace: str | os.PathLike[str], verbose: bool = False, config: str | os.PathLike[str] | None = None
) -> ReportResult:
    """Write report.html: one file with the results, their charts and examples, and the settings.

    Example: reelray report -w ws

    Args:
        workspace: The directory or URI of the workspace.
        verbose: Show Ray's logs, and the traceback of an error.
        config: A TOML file of settings. Keyword arguments override it.
    """

def run(
    source: str | os.PathLike[str],
    *,
    workspace: str | os.PathLike[str],
    nested: bool = False,
    sentence_encoder: str | None = None,
    models: Literal["lasso-logistic", "svr", "elastic-net", "ridge", "kernel-ridge"]
    | Sequence[Literal["lasso-logistic", "svr", "elastic-net", "ridge", "kernel-ridge"]] = (),
    model: Literal["lasso-logistic", "svr", "elastic-net", "ridge", "kernel-ridge"]
    | Sequence[Literal["lasso-logistic", "svr", "elastic-net", "ridge", "kernel-ridge"]] = (),
    annotations: str | Sequence[str] = (),
    scores: str | Sequence[str] = (),
    score: str | Sequence[str] = (),
    wait_seconds: float = 300,
    checkpoint_seconds: float = 10,
    write_rule: Literal["owned", "offset", "oldest"] | None = None,
    max_segments: int = 64,
    memory_slots: int = 256,
    descriptors: int = 32,
    temperature: float = 0.05,
    margin: float = 0.2,
    learning_rate: float = 0.001,
    batch_size: int = 128,
    patience: int = 6,
    epochs: int = 60,
    text_backbone: str = "clip",
    word_vectors: str | os.PathLike[str] | None = None,
    compare: bool = False,
    variant: Literal["ssm", "slm", "paper", "semnet"] | None = None,
    rating: str | None = None,
    labels: str | Sequence[str] = (),
    label: str | Sequence[str] = (),
    force: bool = False,
    seed: int = 0,
    features: str | Sequence[str] = (),
    split: str | None = None,
    group: str | None = None,
    text: str | None = None,
    dry_run: bool = False,
    prune: bool = False,
    name: str | None = None,
    views: int = 0,
    speech_model: str | os.PathLike[str] | None = None,
    speech: bool = False,
    precision: Literal["auto", "float32", "bfloat16", "int8"] | None = None,
    exact: bool = False,
    frames: int | Sequence[int] = (),
    segments: int | None = None,
    every: float | None = None,
    backbones: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    backbone: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    retry_failed: bool = False,
    max_failures: int = 0,
    timeout: float = 3600,
    sheet: str | None = None,
    tables: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    table: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    videos: str | os.PathLike[str] | None = None,
    video: str = "video",
    max_workers: int | None = None,
    workers: int | None = None,
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto",
    preset: Literal["paper"] | None = None,
    verbose: bool = False,
    config: str | os.PathLike[str] | None = None,
) -> RunResult:
    """Extract features, train on text, labels and ratings, tune scores, and report.

    Run again, it redoes only what has changed. With no columns named, it keeps the workspace's models
    up to date.

    Example: reelray run catalog.csv -w ws --text plot --label genre --score memorability

    Args:
        source: A video, a directory or a catalog; local or s3://.
        workspace: The directory or URI of the workspace.
        nested: Report scores by nested cross-validation, as is done under 1,000 rows anyway.
        sentence_encoder: The open_clip backbone that embeds captions for scores, or 'none'. By default
            clip; none with --preset paper.
        models: A model to try for scores. Repeats. By default all five, or the preset's three.
        model: An alias of `models`.
        annotations: A column of how many people rated each video, to weight rows. One for each --score.
        scores: A column of numbers to predict. Repeats.
        score: An alias of `scores`.
        wait_seconds: Wait this long for a cluster to provide every worker, then start with fewer.
        checkpoint_seconds: Checkpoint after an epoch if this long has passed.
        write_rule: Where memory writes go: owned (no races), offset (the paper's) or oldest.
        max_segments: The maximum number of segments per video.
        memory_slots: Slots in the shared memory.
        descriptors: Semantic descriptors.
        temperature: The temperature of the default variant's InfoNCE loss.
        margin: The margin of the paper's triplet loss.
        learning_rate: AdamW's step size.
        batch_size: Videos per step, across all workers.
        patience: Stop after this many epochs without improvement.
        epochs: The maximum number of epochs. With 0, no network is trained.
        text_backbone: The open_clip model that reads texts, if the features' backbone cannot.
        word_vectors: A GloVe text file for the paper's variants, which otherwise learn word vectors.
        compare: Also train the other variants, and give the paper's Table 1.
        variant: semnet (the default), or the paper's ssm, slm or full model, paper.
        rating: A column of ratings, predicted as a number and a class.
        labels: A column of classes, joined by | , or ; in a cell. Or `folder`. Repeats.
        label: An alias of `labels`.
        force: Fit again, even if the model is up to date.
        seed: Seeds the fitting. The split does not depend on it.
        features: The feature set to use, by name. Repeats for `tune`.
        split: A column that says train, validation or test.
        group: A column whose rows stay on one side of every split.
        text: The column of captions or plots.
        dry_run: Say what would be done, and change nothing.
        prune: Delete superseded sets, and the features of videos not in this source.
        name: The feature set's name, if not the backbone's.
        views: Also store this many crops and flips of each frame.
        speech_model: A Whisper model on the hub, or a folder. By default openai/whisper-base.
        speech: Transcribe the sound, for search. A workspace then goes on doing so.
        precision: The networks' arithmetic. A new workspace has auto: int8 where that is accurate.
        exact: Take the frame at each segment's centre, never a keyframe near it.
        frames: Zero-based frame indices in place of segments, such as 0,56,112.
        segments: A fixed number of frames from each video, in place of --every.
        every: Seconds between frames. A new workspace takes one every 2.
        backbones: siglip2 (the default), clip (faster), resnet50, another model, or a folder. Repeats.
        backbone: An alias of `backbones`.
        retry_failed: Try videos that failed before again.
        max_failures: More failed videos than this give exit status 3.
        timeout: Seconds of decoding after which a video fails.
        sheet: The sheet of an xlsx catalog.
        tables: A further table, joined by video id. Repeats.
        table: An alias of `tables`.
        videos: The folder in which the catalog's file names or stems are.
        video: The catalog's column of video paths.
        max_workers: The most workers that a stage may grow a cluster to. By default, all it allows.
        workers: Ray workers for extraction. Training and tuning take up to as many.
        device: Where networks run.
        preset: Give each stage its paper's settings.
        verbose: Show Ray's logs, and the traceback of an error.
        config: A TOML file of settings. Keyword arguments override it.
    """

def sample_frames(
    path: str | os.PathLike[str],
    *,
    segments: int | None = 8,
    every: float | None = None,
    exact: bool = False,
    frames: Sequence[int] = (),
) -> SampledFrames:
    """Decode the frames that `extract` would sample, in this process and with no timeout.

    Args:
        path: A video file, an image or a directory of frames, local or in a bucket.
        segments: The number of equal segments to take one frame from. Ignored with `every` or `frames`.
        every: The interval between frames, in seconds.
        exact: Take the frame at each segment's centre, never a nearby keyframe.
        frames: Zero-based frame indices.

    Raises:
        InputError: An option is out of range, or both `every` and `frames` are given.
        ReelrayError: The video cannot be read.
    """

def search(
    query: str | None = None,
    *,
    workspace: str | os.PathLike[str],
    export: str | os.PathLike[str] | None = None,
    output: str | os.PathLike[str] | None = None,
    where: str | Sequence[str] = (),
    within: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    moments: int | None = None,
    top: int = 10,
    like: str | os.PathLike[str] | None = None,
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto",
    verbose: bool = False,
    config: str | os.PathLike[str] | None = None,
) -> SearchResult:
    """Find moments by a text `query` of what is seen or said, by the example `like`, or by both.

    Args:
        query: The text query. Optional with `like`.
        workspace: The directory or URI of the workspace.
        export: A folder to cut each hit into, as an MP4 file.
        output: A file for the hits: .html with pictures, .csv or .parquet.
        where: COL=VALUE on a catalog's column or a predicted label; also != < <= > >=. Repeats.
        within: Search only this video or folder. Repeats.
        moments: The most moments of each video. By default 1, or --top with --in one video.
        top: How many videos to return.
        like: Find videos like this one: an extracted video's id, or a file.
        device: Where networks run.
        verbose: Show Ray's logs, and the traceback of an error.
        config: A TOML file of settings. Keyword arguments override it.

    Returns:
        A result whose `hits` are in descending order of score.

    Raises:
        InputError: There is no `query` and no `like`, a filter is invalid, or the workspace has no features.
    """

def serve(
    *,
    workspace: str | os.PathLike[str],
    max_upload_mb: int = 2048,
    token: str | None = None,
    port: int | None = None,
    host: str = "127.0.0.1",
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto",
    verbose: bool = False,
    config: str | os.PathLike[str] | None = None,
) -> CommandResult:
    """Serve a page for searching, browsing and predicting, and an HTTP API, until Ctrl-C.

    Example: reelray serve -w ws

    Args:
        workspace: The directory or URI of the workspace.
        max_upload_mb: The most that one request may upload.
        token: The secret that every request needs. By default REELRAY_TOKEN, else a random one.
        port: By default 8000, or any free port.
        host: The address to listen on.
        device: Where networks run.
        verbose: Show Ray's logs, and the traceback of an error.
        config: A TOML file of settings. Keyword arguments override it.
    """

def status(
    *, workspace: str | os.PathLike[str], verbose: bool = False, config: str | os.PathLike[str] | None = None
) -> Status:
    """Show a workspace's feature sets, held-out figures and failed videos.

    Example: reelray status -w ws

    Args:
        workspace: The directory or URI of the workspace.
        verbose: Show Ray's logs, and the traceback of an error.
        config: A TOML file of settings. Keyword arguments override it.
    """

def sweep(
    catalog: str | os.PathLike[str] | None = None,
    *,
    workspace: str | os.PathLike[str],
    trials: int = 16,
    wait_seconds: float = 300,
    checkpoint_seconds: float = 10,
    write_rule: Literal["owned", "offset", "oldest"] | None = None,
    max_segments: int = 64,
    memory_slots: int = 256,
    descriptors: int = 32,
    temperature: float = 0.05,
    margin: float = 0.2,
    learning_rate: float = 0.001,
    batch_size: int = 128,
    patience: int = 6,
    epochs: int = 60,
    text_backbone: str = "clip",
    word_vectors: str | os.PathLike[str] | None = None,
    compare: bool = False,
    variant: Literal["ssm", "slm", "paper", "semnet"] | None = None,
    rating: str | None = None,
    labels: str | Sequence[str] = (),
    label: str | Sequence[str] = (),
    force: bool = False,
    seed: int = 0,
    features: str | Sequence[str] = (),
    split: str | None = None,
    group: str | None = None,
    text: str | None = None,
    sheet: str | None = None,
    tables: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    table: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    videos: str | os.PathLike[str] | None = None,
    video: str = "video",
    max_workers: int | None = None,
    workers: int | None = None,
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto",
    preset: Literal["paper"] | None = None,
    verbose: bool = False,
    config: str | os.PathLike[str] | None = None,
) -> ScoredResult:
    """Search Video SemNet's settings, and make the best trial the model of its columns.

    It varies the learning rate, margin or temperature, descriptors, memory slots and segments, except
    for those that you give. Trials are compared on validation videos, and poor ones stop early.

    Example: reelray sweep catalog.csv -w ws --text plot --label genre --trials 32

    Args:
        catalog: The catalog's path. By default, the catalog last trained on.
        workspace: The directory or URI of the workspace.
        trials: How many settings to try.
        wait_seconds: Wait this long for a cluster to provide every worker, then start with fewer.
        checkpoint_seconds: Checkpoint after an epoch if this long has passed.
        write_rule: Where memory writes go: owned (no races), offset (the paper's) or oldest.
        max_segments: The maximum number of segments per video.
        memory_slots: Slots in the shared memory.
        descriptors: Semantic descriptors.
        temperature: The temperature of the default variant's InfoNCE loss.
        margin: The margin of the paper's triplet loss.
        learning_rate: AdamW's step size.
        batch_size: Videos per step, across all workers.
        patience: Stop after this many epochs without improvement.
        epochs: The maximum number of epochs. With 0, no network is trained.
        text_backbone: The open_clip model that reads texts, if the features' backbone cannot.
        word_vectors: A GloVe text file for the paper's variants, which otherwise learn word vectors.
        compare: Also train the other variants, and give the paper's Table 1.
        variant: semnet (the default), or the paper's ssm, slm or full model, paper.
        rating: A column of ratings, predicted as a number and a class.
        labels: A column of classes, joined by | , or ; in a cell. Or `folder`. Repeats.
        label: An alias of `labels`.
        force: Fit again, even if the model is up to date.
        seed: Seeds the fitting. The split does not depend on it.
        features: The feature set to use, by name. Repeats for `tune`.
        split: A column that says train, validation or test.
        group: A column whose rows stay on one side of every split.
        text: The column of captions or plots.
        sheet: The sheet of an xlsx catalog.
        tables: A further table, joined by video id. Repeats.
        table: An alias of `tables`.
        videos: The folder in which the catalog's file names or stems are.
        video: The catalog's column of video paths.
        max_workers: The most workers that a stage may grow a cluster to. By default, all it allows.
        workers: Ray workers. By default each stage chooses from the cluster.
        device: Where networks run.
        preset: Give each stage its paper's settings.
        verbose: Show Ray's logs, and the traceback of an error.
        config: A TOML file of settings. Keyword arguments override it.
    """

def tag(
    source: str | os.PathLike[str],
    *,
    workspace: str | os.PathLike[str],
    output: str | os.PathLike[str] | None = None,
    backbones: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    backbone: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    classes: str | Sequence[str] = (),
    retry_failed: bool = False,
    max_failures: int = 0,
    timeout: float = 3600,
    sheet: str | None = None,
    tables: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    table: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    videos: str | os.PathLike[str] | None = None,
    video: str = "video",
    max_workers: int | None = None,
    workers: int | None = None,
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto",
    verbose: bool = False,
    config: str | os.PathLike[str] | None = None,
) -> PredictResult:
    """Classify the videos of `source` zero-shot. They are extracted into `workspace`, for later calls.

    Args:
        source: A video, a directory or a catalog; local or s3://.
        workspace: The directory or URI of the workspace.
        output: The file to write: .csv or .parquet.
        backbones: By default the workspace's, or siglip2.
        backbone: An alias of `backbones`.
        classes: Names or short descriptions, joined by commas.
        retry_failed: Try videos that failed before again.
        max_failures: More failed videos than this give exit status 3.
        timeout: Seconds of decoding after which a video fails.
        sheet: The sheet of an xlsx catalog.
        tables: A further table, joined by video id. Repeats.
        table: An alias of `tables`.
        videos: The folder in which the catalog's file names or stems are.
        video: The catalog's column of video paths.
        max_workers: The most workers that a stage may grow a cluster to. By default, all it allows.
        workers: Ray workers. By default each stage chooses from the cluster.
        device: Where networks run.
        verbose: Show Ray's logs, and the traceback of an error.
        config: A TOML file of settings. Keyword arguments override it.

    Returns:
        A result whose `table` has a row per video, with the columns `video`, `tag` and `tag_p_CLASS`.

    Raises:
        InputError: There are under two `classes`, the backbone has no text encoder, or no video is usable.
    """

def train(
    catalog: str | os.PathLike[str] | None = None,
    *,
    workspace: str | os.PathLike[str],
    wait_seconds: float = 300,
    checkpoint_seconds: float = 10,
    write_rule: Literal["owned", "offset", "oldest"] | None = None,
    max_segments: int = 64,
    memory_slots: int = 256,
    descriptors: int = 32,
    temperature: float = 0.05,
    margin: float = 0.2,
    learning_rate: float = 0.001,
    batch_size: int = 128,
    patience: int = 6,
    epochs: int = 60,
    text_backbone: str = "clip",
    word_vectors: str | os.PathLike[str] | None = None,
    compare: bool = False,
    variant: Literal["ssm", "slm", "paper", "semnet"] | None = None,
    rating: str | None = None,
    labels: str | Sequence[str] = (),
    label: str | Sequence[str] = (),
    force: bool = False,
    seed: int = 0,
    features: str | Sequence[str] = (),
    split: str | None = None,
    group: str | None = None,
    text: str | None = None,
    sheet: str | None = None,
    tables: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    table: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    videos: str | os.PathLike[str] | None = None,
    video: str = "video",
    max_workers: int | None = None,
    workers: int | None = None,
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto",
    preset: Literal["paper"] | None = None,
    verbose: bool = False,
    config: str | os.PathLike[str] | None = None,
) -> ScoredResult:
    """Train Video SemNet on each video's text, labels and ratings, alone or together.

    Classifiers read each video's mean frame and, where that helps, its order and change. The figures are
    from videos that training never saw. Models of other columns are left alone, and with no column named,
    the workspace's models are brought up to date. After a kill, the same command resumes.

    Example: reelray train catalog.csv -w ws --text plot --label genre --rating rating

    Args:
        catalog: The catalog's path. By default, the catalog last trained on.
        workspace: The directory or URI of the workspace.
        wait_seconds: Wait this long for a cluster to provide every worker, then start with fewer.
        checkpoint_seconds: Checkpoint after an epoch if this long has passed.
        write_rule: Where memory writes go: owned (no races), offset (the paper's) or oldest.
        max_segments: The maximum number of segments per video.
        memory_slots: Slots in the shared memory.
        descriptors: Semantic descriptors.
        temperature: The temperature of the default variant's InfoNCE loss.
        margin: The margin of the paper's triplet loss.
        learning_rate: AdamW's step size.
        batch_size: Videos per step, across all workers.
        patience: Stop after this many epochs without improvement.
        epochs: The maximum number of epochs. With 0, no network is trained.
        text_backbone: The open_clip model that reads texts, if the features' backbone cannot.
        word_vectors: A GloVe text file for the paper's variants, which otherwise learn word vectors.
        compare: Also train the other variants, and give the paper's Table 1.
        variant: semnet (the default), or the paper's ssm, slm or full model, paper.
        rating: A column of ratings, predicted as a number and a class.
        labels: A column of classes, joined by | , or ; in a cell. Or `folder`. Repeats.
        label: An alias of `labels`.
        force: Fit again, even if the model is up to date.
        seed: Seeds the fitting. The split does not depend on it.
        features: The feature set to use, by name. Repeats for `tune`.
        split: A column that says train, validation or test.
        group: A column whose rows stay on one side of every split.
        text: The column of captions or plots.
        sheet: The sheet of an xlsx catalog.
        tables: A further table, joined by video id. Repeats.
        table: An alias of `tables`.
        videos: The folder in which the catalog's file names or stems are.
        video: The catalog's column of video paths.
        max_workers: The most workers that a stage may grow a cluster to. By default, all it allows.
        workers: Ray workers. By default each stage chooses from the cluster.
        device: Where networks run.
        preset: Give each stage its paper's settings.
        verbose: Show Ray's logs, and the traceback of an error.
        config: A TOML file of settings. Keyword arguments override it.
    """

def tune(
    catalog: str | os.PathLike[str] | None = None,
    *,
    workspace: str | os.PathLike[str],
    nested: bool = False,
    sentence_encoder: str | None = None,
    models: Literal["lasso-logistic", "svr", "elastic-net", "ridge", "kernel-ridge"]
    | Sequence[Literal["lasso-logistic", "svr", "elastic-net", "ridge", "kernel-ridge"]] = (),
    model: Literal["lasso-logistic", "svr", "elastic-net", "ridge", "kernel-ridge"]
    | Sequence[Literal["lasso-logistic", "svr", "elastic-net", "ridge", "kernel-ridge"]] = (),
    annotations: str | Sequence[str] = (),
    scores: str | Sequence[str] = (),
    score: str | Sequence[str] = (),
    force: bool = False,
    seed: int = 0,
    features: str | Sequence[str] = (),
    split: str | None = None,
    group: str | None = None,
    text: str | None = None,
    sheet: str | None = None,
    tables: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    table: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    videos: str | os.PathLike[str] | None = None,
    video: str = "video",
    max_workers: int | None = None,
    workers: int | None = None,
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto",
    preset: Literal["paper"] | None = None,
    verbose: bool = False,
    config: str | os.PathLike[str] | None = None,
) -> ScoredResult:
    """Tune a predictor of memorability, or of any other number about each video.

    It searches models and their regularisation for each feature in the workspace and for the
    captions, then the weights that blend them. The figures are from videos that no choice saw.
    Other scores are left alone, and with none named, the workspace's are brought up to date.

    Example: reelray tune catalog.csv -w ws --score memorability --text caption

    Args:
        catalog: The catalog's path. By default, the catalog last trained on.
        workspace: The directory or URI of the workspace.
        nested: Report scores by nested cross-validation, as is done under 1,000 rows anyway.
        sentence_encoder: The open_clip backbone that embeds captions for scores, or 'none'. By default
            clip; none with --preset paper.
        models: A model to try for scores. Repeats. By default all five, or the preset's three.
        model: An alias of `models`.
        annotations: A column of how many people rated each video, to weight rows. One for each --score.
        scores: A column of numbers to predict. Repeats.
        score: An alias of `scores`.
        force: Fit again, even if the model is up to date.
        seed: Seeds the fitting. The split does not depend on it.
        features: The feature set to use, by name. Repeats for `tune`.
        split: A column that says train, validation or test.
        group: A column whose rows stay on one side of every split.
        text: The column of captions or plots.
        sheet: The sheet of an xlsx catalog.
        tables: A further table, joined by video id. Repeats.
        table: An alias of `tables`.
        videos: The folder in which the catalog's file names or stems are.
        video: The catalog's column of video paths.
        max_workers: The most workers that a stage may grow a cluster to. By default, all it allows.
        workers: Ray workers. By default each stage chooses from the cluster.
        device: Where networks run.
        preset: Give each stage its paper's settings.
        verbose: Show Ray's logs, and the traceback of an error.
        config: A TOML file of settings. Keyword arguments override it.
    """
