"""Compare weighted F1 in five grouped folds with a classifier on the mean frame, with paired intervals.

Targets for the default: +4 points on actions, with sit against stand at 85%; +6 on shots; no loss on clips
and posters. On actions and shots it also reproduces the paper's Table 1, with shuffled and reversed frames.
Networks train in this process. `--workspaces` caches the features and networks between runs.
"""

import io
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import reelray
from benchmarks.harness import create_parser, publish_table
from footage.features.store import PackedFrames
from linear.folds import Folds
from linear.interface import Features
from linear.probes import NetworkOutputs
from reelray.embedding.evaluate import FoldOutputs
from reelray.embedding.model import SemanticModel
from reelray.metrics import Baseline, measure_statistic
from reelray.models.execution import execute_job, open_head_features
from reelray.models.fit import fit_heads
from reelray.models.job import FitJob, plan_job
from reelray.models.metrics import MEAN_FRAME, ClassCounts, attach_truth
from reelray.settings.train import TrainSettings
from reelray.workspace.dataset import choose_dataset
from reelray.workspace.layout import Workspace
from reelray.workspace.models import HELD_OUT_FILE
from semnet.space import EmbeddingSpace
from tests.support.stories import import_stories

COLUMNS = {
    "actions": {"label": "action", "group": "source"},
    "shots": {"label": "movement", "group": "film"},
    "clips": {"label": "category", "group": "source"},
    "posters": {"label": "genres", "rating": "rating"},
}
TEXT_COLUMNS = {"actions": "text", "clips": "text", "posters": "plot"}
DEFAULT = "**The default**: that, blended with `semnet`"
# Whether the probe uses change features; the variant; its overrides; whether the network predicts alone.
MODELS: dict[str, tuple[bool, Any, dict[str, int], bool]] = {
    "Probe on the mean frame": (False, None, {}, False),
    "`ssm`": (False, "ssm", {}, True),
    "`slm`": (False, "slm", {}, True),
    "`paper`": (False, "paper", {}, True),
    "`semnet`, convolutions only": (False, "semnet", {"descriptors": 0}, True),
    "`semnet`, with descriptors": (False, "semnet", {"memory_slots": 0}, True),
    "`semnet`, with descriptors and memory": (False, "semnet", {}, True),
    "Probe on the mean frame and change": (True, None, {}, False),
    DEFAULT: (True, "semnet", {}, False),
}
FRAME_ORDERS = ("as filmed", "shuffled", "reversed")


def plan_five_folds(catalog: Path, directory: Path, **options: Any) -> FitJob:
    settings, workspace = TrainSettings.from_options(options), Workspace(directory)
    job = plan_job(workspace, choose_dataset(workspace, catalog, settings), settings)
    return replace(job, split=replace(job.split, cross_validated=True))


def reorder_frames(frames: PackedFrames, order: str) -> PackedFrames:
    rng = np.random.default_rng(0)
    permute = {"as filmed": np.asarray, "shuffled": rng.permutation, "reversed": np.flip}[order]
    rows = np.split(np.arange(len(frames.vectors)), frames.offsets[1:-1])
    return replace(frames, vectors=frames.vectors[np.concatenate(list(map(permute, rows)))])


def predict_held_out(job: FitJob, name: str) -> dict[str, pd.DataFrame]:
    """Return the held-out predictions of the model `name`, for each frame order."""
    use_change, variant, changes, is_alone = MODELS[name]
    corpus, (target,) = job.build_corpus(), job.columns.targets
    features = open_head_features(job, use_change=use_change)
    parts: dict[str, list[pd.DataFrame]] = {order: [] for order in FRAME_ORDERS}
    for train_mask in Folds.from_split(job.split).evaluated_masks:
        fold, network = FoldOutputs(train_mask), None
        if variant:
            run = corpus.make_target_run(variant, [target], train_mask, keeps_weights=True)
            run = run.with_settings(**changes)
            if not run.is_finished():
                list(run.train())
            result = run.read_result()
            fold = fold._replace(network=NetworkOutputs(result.videos, 0, run.task.validation, is_alone))
            network = EmbeddingSpace.from_weights(run.task.architecture, result.weights, [])
        head = fit_heads(features, [target], job.split, [fold], use_change, name)[0].estimator
        rows = np.flatnonzero(~train_mask)
        frames = corpus.features.read_frames([job.catalog.ids[row] for row in rows])
        model = SemanticModel(network=network)
        for order in FRAME_ORDERS:
            arrays = model.compute_features(reorder_frames(frames, order), head.feature_names)
            table = pd.DataFrame(head.predict(Features.from_arrays(arrays)), rows)
            parts[order].append(attach_truth(table, head, target))
    return {order: pd.concat(tables).sort_index() for order, tables in parts.items()}


def format_f1(table: pd.DataFrame, baseline_counts: ClassCounts, groups: np.ndarray) -> str:
    """Format the F1 in points, with its difference from `baseline_counts` and a 95% interval."""
    baseline = Baseline(baseline_counts.compute_weighted_f1, "")
    metric = measure_statistic("", "", ClassCounts.from_table(table).compute_weighted_f1, groups, baseline)
    points = [100 * value for value in (metric.value - metric.baseline, metric.lead_low, metric.lead_high)]
    suffix = " ({:+.1f}; {:+.1f} to {:+.1f})".format(*points) if any(points) else ""
    return f"{100 * metric.value:.1f}{suffix}"


def compute_rare_f1(table: pd.DataFrame) -> float:
    """Return the mean F1 of the rarer half of the classes."""
    true, predicted, correct = ClassCounts.from_table(table).count_by_class()
    return float((2 * correct / (true + predicted))[true <= np.median(true)].mean())


def format_sit_stand(tables: dict[str, pd.DataFrame]) -> list[str]:
    """Format the accuracy of sit against stand, and how often reversing a clip changes the prediction."""
    mask = tables["as filmed"]["truth"].isin(["sit", "stand"])
    sits = {order: (table["p_sit"] > table["p_stand"])[mask] for order, table in tables.items()}
    correct = sits["as filmed"] == (tables["as filmed"]["truth"][mask] == "sit")
    return [f"{correct.mean():.0%}", f"{(sits['as filmed'] != sits['reversed']).mean():.0%}"]


def benchmark_ablation(name: str, job: FitJob, models: list[str], quick: bool) -> None:
    rows = []
    for model in models:
        tables = predict_held_out(job, model)
        if not rows:
            mean_frame = ClassCounts.from_table(tables["as filmed"])
        controls = [ClassCounts.from_table(tables[order]).compute_weighted_f1() for order in FRAME_ORDERS[1:]]
        row = [model, format_f1(tables["as filmed"], mean_frame, job.split.groups)]
        row += [f"{100 * value:.1f}" for value in (*controls, compute_rare_f1(tables["as filmed"]))]
        rows.append(row + (format_sit_stand(tables) if name == "actions" else []))
    header = ["Model", "F1", "Shuffled", "Reversed", "Rarer classes"]
    header += ["Sit or stand", "Changed by reversing"] if name == "actions" else []
    publish_table(f"semnet-{name}", header, rows, quick=quick)


def evaluate_training(name: str, job: FitJob) -> list[list[str]]:
    """Return table rows for the complete `train` path, with every video held out once."""
    predictions = pd.read_parquet(io.BytesIO(execute_job(job).files[HELD_OUT_FILE]))
    groups = pd.Series(job.split.groups, job.catalog.ids)
    rows = []
    for target, table in predictions.groupby("target"):
        mean_frame = ClassCounts.from_table(table, MEAN_FRAME if MEAN_FRAME in table else "predicted")
        cell = format_f1(table, mean_frame, groups[table["video"]].to_numpy())
        has_text = "yes" if job.settings.text else "no"
        rows.append([f"{name}: {target}", has_text, f"{100 * mean_frame.compute_weighted_f1():.1f}", cell])
    return rows


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--data", type=Path, help=f"a directory with {', '.join(COLUMNS)}")
    parser.add_argument("--workspaces", type=Path)
    parser.add_argument("--only", choices=["actions", "shots", "others"], action="append")
    arguments = parser.parse_args()
    if not (arguments.data or arguments.quick):
        parser.error("give --data, or --quick")
    with tempfile.TemporaryDirectory() as scratch:
        directory = arguments.workspaces or Path(scratch)
        if arguments.quick:
            import_stories(directory, directory / "ws").to_csv(directory / "stories.csv", index=False)
            job = plan_five_folds(directory / "stories.csv", directory / "ws", label="order", epochs=1)
            benchmark_ablation("stories", job, [next(iter(MODELS)), DEFAULT], quick=True)
            print(evaluate_training("stories", job))
            return

        def plan_data_set(name: str, **options: str) -> FitJob:
            catalog = arguments.data / name / "catalog.csv"
            if name == "shots":
                reelray.import_features(catalog.with_name("vgg16.parquet"), workspace=directory / name)
            elif not (directory / name).exists():
                reelray.extract(catalog, workspace=directory / name)
            return plan_five_folds(catalog, directory / name, **COLUMNS[name], **options)

        for part in arguments.only or ("actions", "shots", "others"):
            if part != "others":
                benchmark_ablation(part, plan_data_set(part), list(MODELS), quick=False)
                continue
            rows = evaluate_training("clips", plan_data_set("clips"))
            for name, column in TEXT_COLUMNS.items():
                rows += evaluate_training(name, plan_data_set(name, text=column))
            header = ("Labels", "Trained with texts", "Mean frame", "The default")
            publish_table("semnet-others", header, rows, quick=False)


if __name__ == "__main__":
    main()
