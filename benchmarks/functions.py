"""Time each function that has no command, at a typical size and at ten times that, in a separate process."""

import multiprocessing
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import linear
import reelray
from benchmarks import synthetic
from benchmarks.corpus import create_film, create_scene
from benchmarks.harness import create_parser, fetch_models, publish_table, read_peak_gb, time_call
from benchmarks.linear_data import generate_features
from footage.encoders.names import SHORT_NAMES

type Call = Callable[[], object]


def prepare_api_call(name: str, *arguments: object, **options: object) -> Call:
    return lambda: getattr(reelray, name)(*arguments, **options)


def prepare_search(workspace: Path) -> Call:
    queries = (f"a dog and {count} cats" for count in range(99))
    return lambda: reelray.search(next(queries), workspace=workspace)


def prepare_open_clip(texts: list[str]) -> Call:
    """Encode `texts` as open_clip's README does, in batches."""
    import open_clip
    import torch

    model = open_clip.create_model(SHORT_NAMES["clip"]).eval()
    tokenize = open_clip.get_tokenizer(SHORT_NAMES["clip"])
    return torch.inference_mode()(lambda: [model.encode_text(batch) for batch in tokenize(texts).split(16)])


def prepare_fit(estimator_name: str, row_count: int) -> Call:
    X, y = generate_features(row_count, 512)
    return lambda: getattr(linear, estimator_name)().fit(X, y)


def prepare_semnet(video_count: int) -> Call:
    import torch

    from semnet import Architecture, VideoSemNet

    model, frames = VideoSemNet(Architecture(2048, "paper")).eval(), torch.randn(video_count, 128, 2048)
    return torch.inference_mode()(lambda: model(frames))


def measure_case(prepare: Callable[[], Call]) -> str:
    """Format the peak memory, and the mean time of up to 20 calls in about 1 s after one warm-up call."""
    call, times = prepare(), []
    call()
    while sum(times) < 1 and len(times) < 20:
        times.append(time_call(call))
    return f"{1000 * np.mean(times):,.0f} ms, {read_peak_gb():.2f} GB"


def create_cases(directory: Path, factor: float) -> dict[str, Callable[[], Call]]:
    def scale(count: int) -> int:
        return max(int(factor * count), 2)

    catalog, workspace = synthetic.create_workspace(directory, scale(10_000))
    film = create_film(create_scene((1920, 1080) if factor >= 1 else (320, 180), 250), scale(18))
    captions, plots = synthetic.generate_texts(scale(30)), synthetic.generate_texts(scale(2), 100)
    embed_videos = partial(prepare_api_call, "embed_videos", catalog, workspace=workspace)
    embed_texts = partial(prepare_api_call, "embed_texts", workspace=workspace)
    sample_frames = partial(prepare_api_call, "sample_frames", film, segments=scale(12))
    return {
        "`search`: a query over 10,000 videos": partial(prepare_search, workspace),
        "`load_features`: 10,000 videos": partial(prepare_api_call, "load_features", workspace, "clip"),
        "`embed_videos`: 10,000 stored videos, untrained": embed_videos,
        "`embed_texts`: 2 plots of 100 sentences": partial(embed_texts, plots),
        "`embed_texts`: 30 captions": partial(embed_texts, captions),
        "The same in open_clip, float32": partial(prepare_open_clip, captions),
        "`sample_frames`: 12 frames of 3 minutes at 1080p": sample_frames,
        **{
            f"`{name}().fit`: 5,000 x 512": partial(prepare_fit, name, scale(5000)) for name in linear.__all__
        },
        "`VideoSemNet`: 50 videos of 128 x 2,048": partial(prepare_semnet, scale(50)),
    }


def main() -> None:
    quick, rows = create_parser(__doc__).parse_args().quick, {}
    fetch_models("clip")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for factor in (0.01,) if quick else (1, 10):
            with tempfile.TemporaryDirectory() as scratch:
                for name, case in create_cases(Path(scratch), factor).items():
                    rows.setdefault(name, [name]).append(pool.apply(measure_case, [case]))
    publish_table("functions", ("Call", "As given", "Ten times that"), rows.values(), quick=quick)


if __name__ == "__main__":
    main()
