"""A damaged file is reported and never used, and `doctor --repair` restores it."""

import errno
import json
import os
import shutil
import signal
import sys
import threading

import pytest

import reelray
from footage.encoders.engines import get_int8_isa
from footage.errors import DamagedFileError, ReelrayError
from footage.features import shards
from footage.io.storage import Location
from tests.support.libraries import write_library, write_vectors
from tests.support.processes import find_free_port, run_cli, start_process, wait_until


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    root = tmp_path_factory.mktemp("baseline")
    catalog = write_library(root / "videos")
    reelray.run(catalog, workspace=root / "ws", backbone="colour", label="tone", score="level", model="ridge")
    reelray.search(like="00.mp4", workspace=root / "ws")
    return root / "ws", catalog, compute_results(root / "ws", catalog)


@pytest.fixture
def ws(baseline, tmp_path):
    return shutil.copytree(baseline[0], tmp_path / "ws")


def compute_results(ws, catalog):
    hits = reelray.search(like="00.mp4", workspace=ws, top=99).hits
    table = reelray.predict(catalog, workspace=ws).table
    return {hit.video: round(hit.score, 5) for hit in hits}, table.round(5).to_csv()


def zero_bytes(file):
    data = bytearray(file.read_bytes())
    size = min(len(data) // 8, 2**16)
    data[len(data) // 2 : len(data) // 2 + size] = bytes(size)
    file.write_bytes(data)


CORRUPTIONS = {
    "truncated": lambda file: os.truncate(file, file.stat().st_size // 2),
    "zeroed": zero_bytes,
    "deleted": os.remove,
}
FILES = [
    "workspace.json",
    "catalog.json",
    "split.parquet",
    "features/colour/_spec.json",
    "features/colour/_manifest.parquet",
    "features/colour/0*.parquet",
    "models/current.json",
    "models/train/*/model.safetensors",
    "cache/search/*/*",
    "extraction/failures.json",
]


@pytest.mark.parametrize(
    ("pattern", "corruption"),
    [*((f, c) for f in FILES for c in CORRUPTIONS), ("models/tune/*/*.safetensors", "truncated")],
)
def test_damage_is_reported_or_harmless_and_repair_restores_results(baseline, ws, pattern, corruption):
    _, catalog, expected = baseline
    file = min(ws.glob(pattern))
    CORRUPTIONS[corruption](file)
    try:
        assert compute_results(ws, catalog) == expected
    except DamagedFileError as error:
        assert str(file) in str(error)
        assert str(error).endswith(f"reelray doctor --repair -w {ws}")
    diagnosis = reelray.doctor(workspace=ws, repair=True)
    assert diagnosis.exit_status == 0, diagnosis
    assert compute_results(ws, catalog) == expected
    assert reelray.train(catalog, workspace=ws).figures[0].value == 1


def test_a_damaged_model_is_not_up_to_date(baseline, ws, capsys):
    CORRUPTIONS["truncated"](next(ws.glob("models/train/*/model.safetensors")))
    assert "PROBLEM Workspace" in run_cli("doctor", "-w", ws, status=1).stdout
    reelray.train(workspace=ws)
    assert "so the model is fitted again" in capsys.readouterr().err
    assert compute_results(ws, baseline[1]) == baseline[2]


def test_force_fits_again(ws):
    before = list((ws / "models/train").iterdir())
    reelray.train(workspace=ws)
    assert list((ws / "models/train").iterdir()) == before
    reelray.train(workspace=ws, force=True)
    assert list((ws / "models/train").iterdir()) != before


def test_repair_keeps_intact_imported_rows_and_reports_the_rest(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "_GROUP_BYTES", 1)
    ids = [f"v{row}" for row in range(40)]
    file = write_vectors(tmp_path / "f.npz", ids, [range(row, row + 2000) for row in range(40)])
    reelray.import_features(file, workspace=tmp_path / "ws")
    zero_bytes(next(tmp_path.glob("ws/features/f/0*.parquet")))
    (problem,) = [c for c in reelray.doctor(workspace=tmp_path / "ws", repair=True).checks if not c.ok]
    retained = reelray.load_features(tmp_path / "ws", "f").to_pydict()
    assert 30 <= len(retained["video"]) < 40
    assert [vector[0] for vector in retained["vector"]] == [int(video[1:]) for video in retained["video"]]
    assert f"Import {40 - len(retained['video'])} videos again" in problem.detail


@pytest.mark.parametrize(
    ("error", "message"),
    [(MemoryError(), "not enough memory"), (OSError(errno.ENOSPC, "full"), "disk is full")],
)
def test_memory_and_disk_exhaustion_raise_reelray_error(ws, monkeypatch, error, message):
    def raise_error(*_):
        raise error

    monkeypatch.setattr("footage.features.store.FeatureSet.read_frames", raise_error)
    with pytest.raises(ReelrayError, match=message):
        reelray.train(workspace=ws, force=True)


def test_ctrl_c_during_a_bucket_write_leaves_an_intact_file(bucket):
    file, main = Location.from_path(f"{bucket}/file"), threading.main_thread().ident
    for delay in (0.0005, 0.001, 0.002, 0.004, 0.008, 0.016):
        file.write_bytes(b"old")
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(delay, signal.pthread_kill, (main, signal.SIGINT)).start()
            while True:
                file.write_bytes(b"new")
        assert file.read_bytes() in (b"old", b"new")


def test_a_writer_that_ignores_ctrl_c_still_stops_when_it_loses_its_lease(tmp_path):
    script = (
        "import signal, sys, time\n"
        "from footage.io.lease import hold_lease; from footage.io.storage import Location\n"
        "signal.signal(signal.SIGINT, signal.SIG_IGN); signal.signal(signal.SIGHUP, signal.SIG_IGN)\n"
        "with hold_lease(Location.from_path(sys.argv[1]), seconds=0.4):\n"
        "    print('held', flush=True); time.sleep(600)"
    )
    with start_process(tmp_path / "leases", program=[sys.executable, "-c", script]) as writer:
        writer.stdout.readline()

        def delete_lease_and_poll():
            for file in tmp_path.glob("leases/*.json"):
                file.unlink()
            return writer.poll()

        wait_until(delete_lease_and_poll, timeout_seconds=20)
        assert "Another writer took over" in writer.stderr.read()


def test_doctor_describes_a_healthy_machine_and_workspace(ws):
    checks = json.loads(run_cli("doctor", "-w", ws, "--device", "cpu", "--json").stdout)["checks"]
    details = {check["subject"]: check["detail"] for check in checks}
    assert f"python {sys.version.split()[0]}, reelray" in details["Versions"]
    assert "CPU cores" in details["Device"] and "a test network ran" in details["Device"]
    if get_int8_isa():
        assert "ran in OpenVINO, in int8" in details["Device"]
    assert "1 feature sets and 2 models" in details["Workspace"]


def test_doctor_reports_a_fix_for_each_problem(tmp_path):
    address = f"127.0.0.1:{find_free_port()}"
    stdout = run_cli("doctor", "-w", tmp_path / "absent", "--cluster", address, status=1).stdout
    assert "Make one with `reelray run`" in stdout
    assert "PROBLEM Cluster: Nothing answers" in stdout
    assert run_cli("doctor", "--repair", "-w", tmp_path / "absent", status=2).stderr.startswith(
        "Error: There is no"
    )
    assert not (tmp_path / "absent").exists()
