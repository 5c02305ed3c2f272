"""Search SemNet's hyperparameters on validation rows."""

from dataclasses import asdict, replace

from cluster.placement import Placement
from cluster.runs import TrainingRun
from cluster.session import open_ray_session
from footage.errors import InputError
from footage.io.storage import Location
from footage.progress import show_progress
from reelray.embedding.corpus import Corpus
from reelray.embedding.training import get_max_workers
from reelray.settings.train import SWEPT_FIELDS, SweepSettings
from reelray.workspace.models import Evaluation
from tuning.sweep import Sweep, build_search_space


def run_sweep(
    corpus: Corpus, settings: SweepSettings, log_directory: Location
) -> tuple[TrainingRun, Evaluation]:
    """Return the best trial's run, and notes and details on the trials that did not fail."""
    base = corpus.make_text_run(settings.chosen_variant, ~corpus.split.test, keeps_weights=True)
    space = build_search_space(base.task.architecture)
    space = {name: values for name, values in space.items() if name not in settings.fixed_fields}
    if not space:
        raise InputError(
            "Every setting that a sweep would search is given. Leave one out, or use `reelray train`."
        )
    with (
        open_ray_session(verbose=settings.verbose),
        show_progress("Sweeping", settings.trials, "trials") as advance,
    ):
        worker_count = min(settings.workers or 1, get_max_workers([base], settings))
        requested = Placement.plan_concurrent_runs(
            settings.trials, worker_count, settings.device, max_workers=settings.max_workers
        )
        available = requested.wait_for_workers(settings.wait_seconds)
        placement = replace(available, worker_count=min(worker_count, available.worker_count))
        concurrency = available.worker_count // placement.worker_count
        sweep = Sweep(
            base, space, log_directory, placement, concurrency, settings.checkpoint_seconds, settings.verbose
        )
        trials = sweep.run_trials(settings.trials, advance)

    best = trials[0].settings
    flags = " ".join(f"{settings.get_flag(name)} {value}" for name, value in best.items())
    notes = [f"The best of {len(trials)} trials had {flags}. `train` and `run` will keep these."]
    if failed_count := settings.trials - len(trials):
        notes.append(f"{failed_count} trials failed. --verbose shows why, and the same command tries again.")
    best_settings = settings.model_dump(include=SWEPT_FIELDS) | {"variant": settings.chosen_variant} | best
    details = {"sweep": list(map(asdict, trials)), "best_settings": best_settings}
    return base.with_settings(**best), Evaluation(notes=notes, details=details)
