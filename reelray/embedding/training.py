"""Execute training runs in one Ray Train job or, if they are small, in this process, and log their curves."""

import tempfile
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from cluster.runs import TrainingRun
from cluster.session import is_on_cluster, open_ray_session
from footage.encoders.devices import select_local_device
from footage.io.storage import Location
from footage.progress import show_progress
from reelray.settings.train import TrainSettings
from semnet.examples import compute_batch_shape
from semnet.history import Epoch

_MIN_RAY_ROWS = 20_000  # with fewer, starting workers takes longer than they save
_CURVE_INTERVAL_SECONDS = 10


def execute_runs(runs: Mapping[str, TrainingRun], settings: TrainSettings, log_directory: Location) -> None:
    """Train the named `runs` that have no result yet. Curves and Ray's logs go to `log_directory`."""
    curves = log_directory / "curves"
    curves.delete()  # a resumed run reports its whole history again
    names = [name for name, run in runs.items() if not run.is_finished()]
    pending = [runs[name] for name in names]
    logged_epochs: Counter[str] = Counter()
    logged_at = time.monotonic()
    progress = 0

    def on_epoch(index: int, history: list[Epoch]) -> None:
        nonlocal progress, logged_at
        completed = index * settings.epochs + len(history) - 1  # early stopping makes this jump
        advance(completed - progress)
        progress = completed
        if time.monotonic() - logged_at >= _CURVE_INTERVAL_SECONDS:
            _write_curve(curves / names[index], history, logged_epochs[names[index]])
            logged_epochs[names[index]] = len(history)
            logged_at = time.monotonic()

    if pending:
        row_count = max(len(run.task.training) for run in pending)
        with show_progress("Training", len(pending) * settings.epochs, "epochs") as advance:
            if settings.has_explicit_workers or is_on_cluster() or row_count >= _MIN_RAY_ROWS:
                from cluster.placement import Placement  # these load Ray
                from cluster.training import train_on_ray

                with open_ray_session(verbose=settings.verbose):
                    max_workers = get_max_workers(pending, settings)
                    placement = Placement.plan_run(
                        settings.workers, settings.device, row_count=row_count, max_workers=max_workers
                    )
                    timeouts = settings.model_dump(include={"wait_seconds", "checkpoint_seconds"})
                    train_on_ray(pending, log_directory, placement, listener=on_epoch, **timeouts)
            else:
                device = select_local_device(settings.device)
                for index, run in enumerate(pending):
                    for history in run.train(device=device, checkpoint_seconds=settings.checkpoint_seconds):
                        on_epoch(index, history)
            advance(sum(len(run.read_result().history) - 1 for run in pending) - progress)
    for name, run in runs.items():
        _write_curve(curves / name, run.read_result().history, logged_epochs[name])


def get_max_workers(runs: Sequence[TrainingRun], settings: TrainSettings) -> int:
    """Each worker needs a row of every batch."""
    batch_rows = min(compute_batch_shape(len(run.task.training), settings.batch_size)[1] for run in runs)
    return min(batch_rows, settings.max_workers or batch_rows)


def _write_curve(directory: Location, history: Sequence[Epoch], start: int) -> None:
    """Write the epochs from `start` as a new TensorBoard event file, since a bucket cannot append."""
    from tensorboardX import SummaryWriter

    if len(history) <= start:
        return
    with tempfile.TemporaryDirectory() as scratch:
        with SummaryWriter(scratch) as writer:
            for index, epoch in enumerate(history[start:], start):
                writer.add_scalar("validation_loss", epoch.validation_loss, index)
                if epoch.training_loss is not None:
                    writer.add_scalar("training_loss", epoch.training_loss, index)
        (file,) = Path(scratch).iterdir()
        (directory / f"events.out.tfevents.{time.time_ns()}").write_bytes(file.read_bytes())
