import optuna

from footage.io.storage import Location
from tuning.journal import open_journal
from tuning.mirror import Mirror


def test_mirror_tracks_appended_and_deleted_runs_with_stable_study_ids(tmp_path):
    runs = Location.from_path(tmp_path / "runs")
    mirror, events = Mirror(runs, tmp_path / "copy"), "tune/old/trial/events.out.tfevents.1"
    with open_journal(runs / "tune/old") as storage:
        optuna.create_study(study_name="a", storage=storage)
    (runs / events).write_bytes(b"one")
    mirror.refresh()

    with open_journal(runs / "train/new") as storage:
        optuna.create_study(study_name="a", storage=storage).ask()
    (runs / events).write_bytes(b"one two")
    mirror.refresh()
    assert (tmp_path / "copy" / events).read_bytes() == b"one two"
    names = [study.study_name for study in mirror.studies.get_all_studies()]
    assert names == ["a (tune/old)", "a (train/new)"]

    (runs / "tune").delete()
    mirror.refresh()
    assert not (tmp_path / "copy" / events).parent.exists()
    assert len(mirror.studies.get_all_studies()) == 1
    assert [trial.state.name for trial in mirror.studies.get_all_trials(1)] == ["RUNNING"]
