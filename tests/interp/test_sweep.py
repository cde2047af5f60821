import json
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import psutil
import pytest
import torch
from distributed import Client, LocalCluster

import models
from circuits import CircuitsError, routes
from interp import sweep, universality
from interp.sweep.analyses import ANALYSES, Emergence
from models.training.stack import Stack, train_stack
from tests.reference import close, relabelled

ROOT = Path(__file__).parents[2]
SPEC = """
seeds = 2
analyses = ["diagnosis"]
[task]
name = "histogram"
n_symbols = 5
length = 4
[architecture]
mixer = ["lin", "dot", "bos+sftm"]
d_model = 8
d_mlp = [4, 8]
[recipe]
steps = 100
batch_size = 16
"""
SMALL = SPEC.replace('["lin", "dot", "bos+sftm"]', '"dot"').replace("100", "20")
dask_is_noisy = pytest.mark.filterwarnings("ignore")


def spec(folder, text=SPEC):
    (folder / "spec.toml").write_text(text)
    return sweep.read(folder / "spec.toml")


def finished(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("cells/[0-9a-f]*/cell.json")}


def wait_for(condition):
    deadline = time.monotonic() + 240
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    assert sweep.run(spec(folder), folder / "out", processes=1) == {
        "done": 12,
        "failed": 0,
        "skipped": 0,
    }
    return sweep.load(folder / "out")


@contextmanager
def client_process(folder, *options):
    spec(folder)
    command = [
        sys.executable,
        "-m",
        "interp",
        "sweep",
        "spec.toml",
        "--out",
        "out",
        "--json",
        *options,
    ]
    with subprocess.Popen(
        command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def loopback_cluster():
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "worker_dashboard_address": "127.0.0.1:0",
    }
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    return LocalCluster(n_workers=2, threads_per_worker=1, **options)


@pytest.mark.slow
@dask_is_noisy
def test_dask_gives_the_local_table_although_a_worker_is_killed(expected, tmp_path):
    with (
        loopback_cluster() as cluster,
        Client(cluster) as watcher,
        client_process(tmp_path, "--scheduler", cluster.scheduler_address) as process,
    ):
        before = wait_for(lambda: finished(tmp_path / "out"))
        busy = wait_for(
            lambda: [address for address, tasks in watcher.processing().items() if tasks]
        )
        (victim,) = [
            nanny.pid for nanny in cluster.workers.values() if nanny.worker_address == busy[0]
        ]
        psutil.Process(victim).kill()
        assert json.loads(process.communicate()[0]) == {"done": 12, "failed": 0, "skipped": 0}
    assert before.items() <= finished(tmp_path / "out").items()
    pd.testing.assert_frame_equal(sweep.load(tmp_path / "out"), expected, check_exact=True)


@pytest.mark.slow
def test_killing_a_local_worker_and_then_the_client_loses_nothing(expected, tmp_path):
    out = tmp_path / "out"

    def is_live_worker(child):
        try:
            return "spawn_main" in " ".join(child.cmdline())
        except psutil.NoSuchProcess:  # zombies included
            return False

    def workers(process):
        return [*filter(is_live_worker, psutil.Process(process.pid).children())]

    with client_process(tmp_path, "--workers", "2") as process:
        wait_for(lambda: finished(out))
        first = workers(process)
        first[0].kill()
        with pytest.raises(CircuitsError, match="Another process"):
            sweep.run(spec(tmp_path), out)
        second = wait_for(lambda: [each for each in workers(process) if each not in first])
        count = len(finished(out))
        wait_for(lambda: len(finished(out)) > count)
    wait_for(lambda: not any(map(is_live_worker, second)))
    before = finished(out)
    assert 0 < len(before) < 12
    assert sweep.run(spec(tmp_path), out, processes=1) == {
        "done": 12 - len(before),
        "failed": 0,
        "skipped": len(before),
    }
    assert before.items() <= finished(out).items()
    pd.testing.assert_frame_equal(sweep.load(out), expected, check_exact=True)


@pytest.mark.slow
def test_a_changed_spec_reuses_only_equal_cells(tmp_path):
    out = tmp_path / "out"
    sweep.run(spec(tmp_path, SMALL), out, processes=1)
    assert (
        sweep.run(spec(tmp_path, SMALL.replace("[4, 8]", "[8, 6]")), out, processes=1)["skipped"]
        == 2
    )
    assert sweep.load(out)["architecture.d_mlp"].tolist() == [8, 8, 6, 6]
    assert sweep.run(spec(tmp_path, SMALL + "warmup = 5"), out, processes=1)["skipped"] == 0
    table = pd.read_csv(out / "results.csv", dtype={"key": str})
    assert models.load(out / "cells" / table["key"][0])[0].architecture.d_mlp == 4


@pytest.mark.slow
def test_a_failed_cell_is_recorded_and_the_rest_go_on(cli, tmp_path):
    spec(tmp_path, SMALL + "learning_rate = [0.01, 1e30]")
    dry = cli("sweep", "spec.toml", "--out", "out", "--dry-run", "--json").json
    assert (dry["cells"], dry["core_seconds"] > 0, (tmp_path / "out").exists()) == (8, True, False)
    done = cli("sweep", "spec.toml", "--out", "out", "--workers", 1, "--strict", "--json")
    assert (done.code, done.json) == (1, {"done": 4, "failed": 4, "skipped": 0})
    assert sweep.load(tmp_path / "out")["error"].dropna().str.contains("diverged").all()
    assert "other work" in cli("sweep", "spec.toml", "--out", ".").err


def test_a_sweep_stacks_the_seeds_of_each_shape(tmp_path, spy):
    steps = spy(Stack, "step_on")
    assert sweep.run(spec(tmp_path, SMALL), tmp_path / "out", processes=1)["done"] == 4
    assert [len(members) for members in steps] == [2] * 40  # two shapes, of 20 steps each


@pytest.mark.parametrize("mixer", ["lin+sftm", "bos"])
def test_stacked_seeds_train_as_they_would_alone(mixer):
    shape, recipe = models.Mixer(mixer, 8, 4, 5, 4), models.Recipe(30, 16, warmup=5, attempts=1)
    for seed, stacked in zip([3, 7], train_stack(shape.task, [3, 7], recipe, shape), strict=True):
        alone = models.train(shape.task, None, seed, recipe, shape)
        close(
            *(
                torch.nn.utils.parameters_to_vector(m.model.parameters()).detach()
                for m in (stacked, alone)
            ),
            1e-3,
        )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds", "seds", "'seds'; did you mean seeds"),
        ("d_model", "d_modle", "no setting d_modle"),
        ("steps = 100", 'steps = "many"', "steps: .*integer"),
        ("steps = 100", "steps = 2026-01-01", "steps: .*integer"),
        ("[4, 8]", "[]", "architecture.d_mlp is an empty list"),
        ("seeds = 2", "seeds = 0", "seeds must be"),
        ("seeds = 2", "seeds = 9000", "54,000 cells; the limit is 20,000. Shorten seeds"),
        ("length = 4", "length = 4\nbos = true", "task.bos must be False"),
        ("diagnosis", "partition", "partition does not apply"),
        ('name = "histogram"', "", "task must name"),
        ('"histogram"', '"absent.py"', "Cannot read the task file .*absent.py.*spec's folder"),
        ("[recipe]", "[recipe", "not valid TOML"),
        ("seeds = 2", "format_version = 2", "newer"),
    ],
)
def test_a_bad_spec_names_the_key(old, new, message, tmp_path):
    with pytest.raises(CircuitsError, match=message):
        spec(tmp_path, SPEC.replace(old, new))


def test_a_version_1_sweep_opens_and_is_complete(tmp_path):
    sample = shutil.copytree(ROOT / "tests/samples/sweep-v1", tmp_path / "sample")
    assert sweep.load(sample / "out")[["seed", "steps"]].values.tolist() == [[0, 20]]
    counts = sweep.run(sweep.read(sample / "spec.toml"), sample / "out")
    assert counts == {"done": 0, "failed": 0, "skipped": 1}


@pytest.mark.slow
def test_the_shipped_specs():
    sizes = {path.stem: len(sweep.read(path)) for path in (ROOT / "sweeps").glob("*.toml")}
    assert sizes == {
        "universality": 24,
        "phase-rows": 180,
        "phase-variants": 36,
        "positional-lists": 11,
        "positional-seeds": 8,
        "positional-prices": 6,
        "positional-query": 1,
        "phase-full": 5880,
        "phase-two-layers": 5880,
    }


def test_text_stays_text_in_csv():
    assert (
        sweep.to_csv(pd.DataFrame({"=x": ["=1+1", "a,b"], "n": [-1, 2]}))
        == "'=x,n\n'=1+1,-1\n\"a,b\",2\n"
    )


@pytest.mark.slow
def test_the_phase_diagram_shows_means_and_bounds(expected):
    figure = sweep.phase_diagram(expected)
    assert figure.data[1].z[1][0] == pytest.approx(expected["accuracy"][6:8].mean())
    assert len(figure.layout.shapes) == 3


@pytest.mark.slow
def test_a_signature_finds_the_four_mechanisms_under_any_names():
    model, task = models.load("unique-count-built")
    found = universality.signature(model, task)
    assert (
        found["mechanisms"]
        == "1 detector-else-BOS, 1 detector-else-symbols, 4 last-position, 4 query"
    )
    assert universality.signature(relabelled(model, task, 1)[0], task) == found


@pytest.mark.slow
def test_route_kinds_are_those_that_were_built_under_any_names():
    model, task = models.load("unique-count-built")
    model, renamed = relabelled(model, task, 1)
    found = universality.symbol_routes(model, task, n=400)
    built = {"adgh": "L0 at symbols → L1.v", "ceij": "L0 at ANS → L1.q"}
    for symbols, kind in built.items():
        assert {found[f"route_kind.{renamed(symbol)}"] for symbol in symbols} == {kind}
    assert found[f"route.{renamed('c')}"] == f"{renamed('L0H2')} at ANS → {renamed('L1H3')}.q"


@pytest.mark.slow
def test_a_symbol_that_is_not_counted_has_no_route():
    model, task = models.planted({"L1H0": "ab"}, models.UniqueCount(3, 5))
    found = ANALYSES["routes"].measure(model, task)
    assert [found[f"route{part}.c"] for part in ("", "_score", "_kind")] == [None, None, "none"]
    assert found["route_score.a"] > 0.9 and "L1H0" in found["route.a"]
    untrained = models.Transformer(task.sizes[0], task.n_positions).create()
    assert set(universality.symbol_routes(untrained, task, 400).values()) == {None, "none"}


def test_a_routes_kind_ignores_which_heads_and_how_many():
    edges = [("L0H3", "ANS", "L1H10.q"), ("embed", "symbols", "L1H0.k"), ("L0H1", "ANS", "L1H0.q")]
    edges = tuple(routes.Edge(*edge) for edge in edges)
    kinds = [universality.route_kind(routes.Route(edges, {}, score)) for score in (0.8, 0.79)]
    assert kinds == ["L0 at ANS → L1.q + embed at symbols → L1.k", "weak"]


def test_a_symbol_settles_when_it_last_changes_head():
    task = models.UniqueCount(3, 4)
    watcher = Emergence(task)
    for steps, groups in enumerate(
        [{"L1H0": "abc"}, {"L1H0": "a", "L1H1": "bc"}, {"L1H0": "ac", "L1H1": "b"}]
    ):
        watcher(steps, model := models.planted(groups, task)[0])
    assert watcher.summary(model, task) == {"settled.a": 0, "settled.b": 1, "settled.c": 2}
