import os
from dataclasses import dataclass
from functools import partial

import numpy as np
import optuna
import pytest
from optuna.storages.journal import JournalFileBackend
from ray.tune import ExperimentAnalysis

from cluster.session import open_ray_session
from footage.io.storage import Location
from tuning.grid import GridSearch
from tuning.studies import Point
from tuning.trial import GridTrial


@pytest.fixture(scope="module", autouse=True)
def ray_session():
    with open_ray_session():
        yield


def define_trials(call_log):
    """Define the trials locally, so that Ray pickles them by value: workers cannot import a test module."""

    @dataclass
    class Square:
        value: np.ndarray

        def get_score(self):
            return float(self.value)

    def compute_square(number):
        with open(call_log, "a") as log:
            log.write(f"{number}\n")
        if number == 13:
            raise ValueError("trial failed")
        if number == 7 and call_log.read_text().split().count("7") == 1:
            os._exit(1)
        return Square(np.array(number**2))

    def make_trials(numbers):
        return [GridTrial(f"../square <{n}>", {"n": n}, partial(compute_square, n)) for n in numbers]

    return make_trials, Square


def to_points(trial, result):
    return [Point({"alpha": 0.1}, -1.0), Point({"alpha": 1.0}, result.get_score())]


def read_study(directory, study):
    storage = optuna.storages.JournalStorage(JournalFileBackend(str(directory / "optuna.log")))
    records = optuna.load_study(study_name=study, storage=storage).trials
    return sorted((t.params["n"], t.params.get("alpha", 0), t.state.name, t.value) for t in records)


def test_an_interrupted_search_resumes_and_records_each_point_once(tmp_path, capsys):
    make_trials, result_type = define_trials(call_log := tmp_path / "calls")
    directory, finished = tmp_path / "search", []

    class InterruptingProgress:
        def __init__(self, name, total):
            pass

        def __enter__(self):
            return self.advance

        def __exit__(self, *error):
            pass

        def advance(self, count):
            finished.append(count)
            if len(finished) == 3:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        GridSearch(Location.from_path(directory), max_workers=1, progress=InterruptingProgress).run_trials(
            "a", make_trials(range(7)), result_type, to_points
        )
    first = call_log.read_text().split()
    assert len(first) == 3

    search = GridSearch(Location.from_path(directory), max_workers=2)
    outcome = search.run_trials("a", make_trials(range(7)), result_type, to_points)
    assert [result.get_score() for result in outcome.results.values()] == [n**2 for n in range(7)]
    assert read_study(directory, "a") == [
        (n, alpha, "COMPLETE", value) for n in range(7) for alpha, value in [(0.1, -1), (1, n**2)]
    ]
    resumed = ExperimentAnalysis(str(directory / "a-2")).dataframe()
    assert sorted(resumed["spearman"]) == [n**2 for n in range(7) if str(n) not in first]

    repeated = search.run_trials("a", make_trials(range(7)), result_type, to_points)
    assert repeated.results.keys() == outcome.results.keys()
    assert sorted(call_log.read_text().split()) == list("0123456")
    assert capsys.readouterr().out == ""


def test_a_lost_worker_is_retried_and_a_failing_trial_is_reported(tmp_path):
    make_trials, result_type = define_trials(tmp_path / "calls")
    outcome = GridSearch(Location.from_path(tmp_path / "search")).run_trials(
        "b", make_trials([7, 13]), result_type, to_points
    )
    assert [result.get_score() for result in outcome.results.values()] == [49]
    assert outcome.failures == {"../square <13>": "ValueError: trial failed"}
    states = [state for *_, state, _ in read_study(tmp_path / "search", "b")]
    assert states == ["COMPLETE", "COMPLETE", "FAIL"]


def test_a_trial_that_tune_ends_without_result_or_error_is_run_again(tmp_path, monkeypatch):
    make_trials, result_type = define_trials(tmp_path / "calls")
    run_tuner, attempts = GridSearch._run_tuner, []

    def drop_first_result(self, name, pending, *rest):
        errors = run_tuner(self, name, pending, *rest)
        attempts.append(len(pending))
        if len(attempts) == 1:
            self._get_result_file(name, pending[0]).delete()
        return errors

    monkeypatch.setattr(GridSearch, "_run_tuner", drop_first_result)
    outcome = GridSearch(Location.from_path(tmp_path / "search"), 1).run_trials(
        "squares", make_trials([2, 3]), result_type, to_points
    )
    assert attempts == [2, 1]
    assert [result.get_score() for result in outcome.results.values()] == [4, 9]
    assert [state for *_, state, _ in read_study(tmp_path / "search", "squares")] == ["COMPLETE"] * 4
