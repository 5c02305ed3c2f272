"""Compare search and tags at default settings with CLIP on real clips, with paired intervals.

Targets: the correct moment ranks first for 50% of queries, and other languages reach 80% of English's result.
The search constants were tuned on libraries 0 and 1 and on the last two folds, which are not reported.
"""

import string
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import reelray
from benchmarks.films import Library, create_library
from benchmarks.harness import create_parser, publish_table
from linear.pooling import normalize_rows
from reelray.embedding.corpus import Corpus
from reelray.embedding.evaluate import FoldOutputs, Pairs, rank_held_out
from reelray.metrics import measure_statistic
from reelray.models.job import plan_job
from reelray.settings.train import TrainSettings
from reelray.workspace.dataset import choose_dataset
from reelray.workspace.layout import Workspace

REPORTED_LIBRARIES = (2, 3, 4)
REPORTED_FOLD_COUNT = 3
LANGUAGES = ("German", "French", "Romanian")
ABSENT_SCENES = """
a volcano erupts|a submarine dives under ice|a beekeeper opens a hive|a potter shapes a vase|
a camel caravan crosses dunes|penguins on an iceberg|a blacksmith forges a sword|a hot air balloon lands|
a lighthouse in a storm|a chess game|a tornado over a farm|sheep are sheared|a glassblower at a furnace|
a bobsleigh race|an owl hunts at night|a combine harvests wheat|a sumo bout|a peacock spreads its tail|
a gondola in Venice|a dentist drills a tooth""".replace("\n", "").split("|")


def format_percent(
    mask: np.ndarray, baseline: np.ndarray | None = None, groups: np.ndarray | None = None
) -> str:
    """Format the mean of `mask` and, if given, its difference from `baseline` with a 95% interval."""
    if baseline is None:
        return f"{100 * mask.mean():.1f}"
    differences = mask.astype(float) - baseline
    groups = np.arange(len(mask)) if groups is None else groups
    metric = measure_statistic("", "", lambda rows: differences[rows].mean(), groups)
    interval = f"{100 * metric.low:+.1f} to {100 * metric.high:+.1f}"
    return f"{100 * mask.mean():.1f} ({100 * differences.mean():+.1f}; {interval})"


def extract_library(films: Library, name: str, **options: object) -> Path:
    workspace = films.directory.with_name(f"{films.directory.name}-{name}")
    reelray.extract(films.directory, workspace=workspace, **options)
    return workspace


def is_correct(films: Library, videos: list[str], seconds: list[float]) -> np.ndarray:
    truth = films.moments
    return ((truth["film"] == videos) & (truth["start"] <= seconds) & (truth["end"] > seconds)).to_numpy()


def run_queries(films: Library, workspace: Path, queries: list[str]) -> pd.DataFrame:
    results = [reelray.search(query, workspace=workspace, top=1) for query in queries]
    table = pd.DataFrame(result.hits[0] for result in results)
    table["matches_well"] = [result.matches_well for result in results]
    if len(queries) == len(films.moments):
        truth = films.moments
        table["correct"] = is_correct(films, list(table["video"]), list(table["seconds"]))
        intersection = np.minimum(table["end"], truth["end"]) - np.maximum(table["start"], truth["start"])
        union = np.maximum(table["end"], truth["end"]) - np.minimum(table["start"], truth["start"])
        table["overlap"] = intersection / union
    return table


def rank_baselines(films: Library, workspace: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the correctness masks of two rankings: film mean then best frame, and best frame alone."""
    frames = reelray.load_features(workspace, name).to_pandas()
    vectors = normalize_rows(np.stack(frames["vector"]))
    texts = reelray.embed_texts(films.moments["query"], workspace=workspace)
    film, names = pd.factorize(frames["video"])
    means = normalize_rows(np.stack([vectors[film == i].mean(axis=0) for i in range(len(names))]))
    scores = texts @ vectors.T
    by_mean = np.where(film == (texts @ means.T).argmax(axis=1)[:, None], scores, -1)
    top_frames = (frames.iloc[ranking.argmax(axis=1)] for ranking in (by_mean, scores))
    return tuple(is_correct(films, list(top["video"]), list(top["seconds"])) for top in top_frames)


def benchmark_moments(data: Path, directory: Path) -> None:
    libraries = [create_library(data / "clips/catalog.csv", index, directory) for index in REPORTED_LIBRARIES]
    rng = np.random.default_rng(1)
    letters = list(string.ascii_lowercase)
    nonsense = [" ".join("".join(rng.choice(letters, 6)) for _ in range(1 + i % 3)) for i in range(30)]
    baselines, tables, absent_matches, nonsense_matches = [], [], [], []
    for films in libraries:
        workspace = extract_library(films, "siglip2")
        clip_workspace = extract_library(films, "clip", backbone="clip", segments=128)
        baselines.append(rank_baselines(films, clip_workspace, "clip"))
        tables.append(run_queries(films, workspace, list(films.moments["query"])))
        absent_matches += list(run_queries(films, workspace, ABSENT_SCENES)["matches_well"])
        nonsense_matches += list(run_queries(films, workspace, nonsense)["matches_well"])
    by_mean, by_frame = map(np.concatenate, zip(*baselines, strict=True))
    table = pd.concat(tables)
    correct = table["correct"].to_numpy()
    rows = [
        ["CLIP, 128 frames: a film's mean, then its best frame", format_percent(by_mean)],
        ["CLIP, 128 frames: the best frame", format_percent(by_frame, by_mean)],
        ["**reelray**, against CLIP's best frame", format_percent(correct, by_frame)],
    ]
    publish_table("search-moments", ("Ranking", "Right moment first"), rows, quick=False)
    print(f"Median overlap of a right hit's range with its clip: {table['overlap'][correct].median():.2f}")
    rejected = ~table["matches_well"].to_numpy(bool)
    rows = [
        ["A caption of a clip in the library", len(table), format_percent(rejected), ""],
        ["The same, where the right moment came first", correct.sum(), format_percent(rejected[correct]), ""],
    ]
    negatives = {"A scene that is unlikely to be there": absent_matches, "Random letters": nonsense_matches}
    for name, matches in negatives.items():
        rows.append([name, len(matches), "", format_percent(np.array(matches))])
    header = "Query", "Queries", "Wrongly told that nothing matches, %", "Wrongly not told, %"
    publish_table("search-verdicts", header, rows, quick=False)


def benchmark_languages(data: Path, directory: Path) -> None:
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained("google-t5/t5-base")
    model = AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-base")
    films = create_library(data / "clips/catalog.csv", REPORTED_LIBRARIES[0], directory)
    workspace = extract_library(films, "siglip2")
    queries = list(films.moments["query"])
    english = run_queries(films, workspace, queries)["correct"].to_numpy()
    rows = [["English", format_percent(english), ""]]
    for language in LANGUAGES:
        prompts = [f"translate English to {language}: {query.capitalize()}." for query in queries]
        tokens = model.generate(**tokenizer(prompts, padding=True, return_tensors="pt"), max_new_tokens=40)
        translations = tokenizer.batch_decode(tokens, skip_special_tokens=True)
        correct = run_queries(films, workspace, translations)["correct"].to_numpy()
        rows.append([language, format_percent(correct, english), f"{correct.mean() / english.mean():.0%}"])
    header = "Queries", "Right moment first", "Of English's"
    publish_table("search-languages", header, rows, quick=False)


def find_top_ranked(corpus: Corpus, **changes: int) -> pd.DataFrame:
    """Return whether each held-out text ranks its clip first: untrained, by cosine, and as in `search`."""
    folds = []
    for fold in range(REPORTED_FOLD_COUNT):
        train_mask = corpus.split.fold != fold
        run = corpus.make_text_run("semnet", train_mask, keeps_weights=False).with_settings(**changes)
        if not run.is_finished():
            list(run.train())
        folds.append(FoldOutputs(train_mask, Pairs(run.read_result().videos, run.read_result().texts)))
    by_cosine = rank_held_out(corpus, folds).sort_index()
    penalized = rank_held_out(corpus, [fold._replace(pooled=corpus.pooled) for fold in folds]).sort_index()
    ranks = {"untrained": by_cosine["untrained_video_rank"], "cosine": by_cosine["video_rank"]}
    return pd.DataFrame(ranks | {"search": penalized["video_rank"]}) == 1


def benchmark_clips(data: Path, directory: Path) -> None:
    catalog = data / "clips/catalog.csv"
    if not (directory / "clips").exists():
        reelray.extract(catalog, workspace=directory / "clips")
    settings, workspace = TrainSettings(text="text", group="source"), Workspace(directory / "clips")
    corpus = plan_job(workspace, choose_dataset(workspace, catalog, settings), settings).build_corpus()
    full_model = find_top_ranked(corpus)
    steps = {
        "SigLIP 2, untrained and centred": full_model["untrained"],
        "Whitened, before any step": find_top_ranked(corpus, epochs=0)["cosine"],
        "With trained adapters": find_top_ranked(corpus, descriptors=0)["cosine"],
        "With convolutions, descriptors and memory": full_model["cosine"],
        "**The default**: that, marked down by the training texts": full_model["search"],
    }
    groups = corpus.split.groups[full_model.index]
    rows, previous = [], None
    for name, correct in steps.items():
        rows.append([name, format_percent(correct.to_numpy(), previous, groups)])
        previous = correct.to_numpy()
    publish_table("search-clips", ("Model", "R@1, and the lead over the row above"), rows, quick=False)


def benchmark_tags(data: Path, directory: Path) -> None:
    rows = []
    for name, column in {"actions": "action", "clips": "category"}.items():
        catalog = data / name / "catalog.csv"
        truth = pd.read_csv(catalog)[column]
        result = reelray.tag(catalog, workspace=directory / name, classes=sorted(set(truth)))
        accuracy = format_percent((result.table["tag"] == truth).to_numpy())
        majority = f"{100 * truth.value_counts(normalize=True).max():.1f}"
        rows.append([name, len(truth), truth.nunique(), accuracy, majority])
    publish_table("tags", ("Data", "Videos", "Classes", "Accuracy", "Commonest class"), rows, quick=False)


PARTS = {
    "moments": benchmark_moments,
    "languages": benchmark_languages,
    "clips": benchmark_clips,
    "tags": benchmark_tags,
}


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a directory with clips/ and actions/")
    parser.add_argument("--workspaces", type=Path, help="a directory that caches the features between runs")
    parser.add_argument("--only", choices=PARTS, action="append")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.only or PARTS:
            PARTS[name](arguments.data, arguments.workspaces or Path(scratch))


if __name__ == "__main__":
    main()
