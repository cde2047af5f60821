"""When the machinery of a sweep fails, no cell is blamed for it."""

import os

import pytest
from distributed import LocalCluster

from circuits import CircuitsError
from interp import sweep
from interp.sweep import store, workers

SPEC = """
task = {name = "histogram", n_symbols = 3, length = 2}
architecture = {d_model = 4, d_mlp = [2, 3, 4, 5]}
recipe = {steps = 2, batch_size = 4}
"""


@pytest.fixture
def cells(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "spec.toml").write_text(SPEC)
    return sweep.read("spec.toml")


@pytest.fixture
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "protocol": "tcp"}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options["worker_dashboard_address"] = "127.0.0.1:0"
    with LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **options) as started:
        yield started


def assert_left_to_do(cells, done):
    assert [error for error in sweep.load("out").get("error", []) if error] == []
    assert sweep.run(cells, "out", processes=1) == {"done": 4 - done, "failed": 0, "skipped": done}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("submitted", [1, 4])
def test_a_scheduler_that_is_lost_midway(submitted, cells, cluster, monkeypatch):
    def save_and_lose_it(*arguments, save=store.save):
        save(*arguments)
        cluster.close()

    with monkeypatch.context() as patched:
        patched.setattr(store, "save", save_and_lose_it)
        patched.setattr(workers, "_MOST_SUBMITTED", submitted)
        patched.setattr(workers, "_PATIENCE", 2)
        with pytest.raises(CircuitsError, match="scheduler was lost"):
            sweep.run(cells, "out", cluster.scheduler_address)
    assert_left_to_do(cells, done=1)


def work_without_a_package(job, work=workers.work):
    if job.cells[0].architecture.d_mlp == 3:
        raise ModuleNotFoundError("No module named 'models'")
    return work(job)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_a_worker_that_cannot_run_a_job(cells, cluster, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(workers, "work", work_without_a_package)
        with pytest.raises(CircuitsError, match=r"failed to run 1 of its jobs \(ModuleNotFound"):
            sweep.run(cells, "out", cluster.scheduler_address)
    assert_left_to_do(cells, done=3)


@pytest.mark.slow
def test_local_processes_that_die_as_they_start(cells, monkeypatch):
    def dying(processes, context, real=workers.ProcessPoolExecutor, **_):
        return real(processes, context, initializer=os._exit, initargs=(1,))

    monkeypatch.setattr(workers, "ProcessPoolExecutor", dying)
    with pytest.raises(CircuitsError, match="die as they start"):
        sweep.run(cells, "out", processes=2)
    assert_left_to_do(cells, done=0)
