import json

import optuna
import pandas as pd
import pytest
import ray
from optuna.trial import TrialState

import reelray
from cluster.session import open_ray_session
from footage.io.storage import Location
from reelray import InputError
from reelray.models.job import plan_job
from reelray.settings.train import SweepSettings
from reelray.workspace.dataset import choose_dataset
from reelray.workspace.layout import Workspace
from reelray.workspace.models import load_current_models
from tests.support.processes import wait_until
from tests.support.stories import import_stories
from tuning.journal import open_journal, read_journal
from tuning.sweep import build_search_space

OPTIONS = {
    "text": "plot",
    "label": "order",
    "variant": "slm",
    "descriptors": 16,
    "batch_size": 32,
    "epochs": 500,
    "patience": 250,  # or the poor trial may end by itself before Tune has stopped it
}
POOR_SETTINGS = {"learning_rate": 1e-4, "margin": 0.05, "max_segments": 2}


def test_a_sweep_resumes_stops_a_poor_trial_and_keeps_the_best(tmp_path):
    import_stories(tmp_path, tmp_path / "ws").to_csv(tmp_path / "films.csv", index=False)
    options = OPTIONS | {"trials": 2, "max_workers": 1}
    workspace, settings = Workspace(tmp_path / "ws"), SweepSettings.from_options(options)
    job = plan_job(workspace, choose_dataset(workspace, tmp_path / "films.csv", settings), settings)
    split = job.split
    task = job.build_corpus().make_text_run("slm", ~split.test, keeps_weights=True).task
    assert not split.test[task.training].any() and not split.test[task.validation].any()

    # The state after a kill: two trials that were running.
    good = {"learning_rate": 0.003, "margin": 0.4, "max_segments": 64}
    space = build_search_space(task.architecture)
    with open_journal(job.log_directory) as storage:
        study = optuna.create_study(study_name="sweep", storage=storage)
        for trial in (good, POOR_SETTINGS):
            study.enqueue_trial(trial)
            study.ask({name: space[name] for name in trial})
    with open_ray_session():
        result = reelray.sweep(tmp_path / "films.csv", workspace=tmp_path / "ws", **options)
        wait_until(
            lambda: ray.available_resources().get("CPU") == ray.cluster_resources()["CPU"], timeout_seconds=20
        )

    best, poor = json.loads((tmp_path / "ws/metrics.json").read_text())["train"]["details"]["sweep"]
    assert (best["settings"], poor["settings"], poor["finished"]) == (good, POOR_SETTINGS, False)
    assert "--learning-rate 0.003 --margin 0.4 --max-segments 64" in "".join(result.notes)
    assert result.figures[0].value > 0.9 and result.figures[0].rows == split.test.sum()
    study = optuna.load_study(study_name="sweep", storage=read_journal(job.log_directory))
    assert [trial.value for trial in study.get_trials(states=[TrialState.COMPLETE])] == [
        best["loss"],
        poor["loss"],
    ]
    (progress,) = (tmp_path / "ws/runs").glob("sweep/*/sweep-1/learning-rate=0.0001*/progress.csv")
    assert len(pd.read_csv(progress)) == 3
    reelray.report(workspace=tmp_path / "ws")
    assert "stopped early" in (Location.from_path(tmp_path) / "ws/report.html").read_bytes().decode()

    trained = reelray.train(workspace=tmp_path / "ws", text="plot", variant="slm", margin=0.3, epochs=1)
    assert trained.figures[0].rows == split.test.sum()  # none of the rows that chose the settings
    saved_settings = load_current_models(workspace)[-1].settings
    assert (saved_settings["learning_rate"], saved_settings["descriptors"], saved_settings["margin"]) == (
        0.003,
        16,
        0.3,
    )
    assert progress.exists()
    repeated = reelray.sweep(workspace=tmp_path / "ws", **options)  # reuses the complete study
    assert repeated.figures == result.figures


@pytest.mark.parametrize(
    ("options", "message"), [({"label": "order"}, "--text"), (OPTIONS | POOR_SETTINGS, "Every setting")]
)
def test_a_sweep_with_nothing_to_search_is_refused(tmp_path, options, message):
    import_stories(tmp_path, tmp_path / "ws").to_csv(tmp_path / "films.csv", index=False)
    with pytest.raises(InputError, match=message):
        reelray.sweep(tmp_path / "films.csv", workspace=tmp_path / "ws", **options)
