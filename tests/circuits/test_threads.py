import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

import models
from circuits import ablate, partition, patch, run
from circuits.qkov import blas, kernels
from circuits.runtime import threads
from models.training.step import Stepper, flushing_subnormals
from tests.reference import close

pytestmark = pytest.mark.skipif(not threads._openmp(), reason="torch has no OpenMP team here")


@pytest.fixture(autouse=True)
def two_threads(monkeypatch):
    monkeypatch.setattr(threads, "_LONGEST_REST", 0)  # The machine may be busy.
    monkeypatch.setattr(threads, "_resting_until", 0)
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(1)


def on_both(function):
    """Its result on each of two threads, which must be running at once."""
    meeting = threading.Barrier(2, timeout=30)
    return threads.each(lambda _: (meeting.wait(), function())[1], range(2))


def needing_two_threads(monkeypatch, kernel):
    """The threads that call the kernel. Its first call in a team waits for another thread's."""
    seen, both, function = set(), threading.Event(), getattr(kernels, kernel)

    def waiting(*arguments):
        if threads._openmp().omp_in_parallel():
            seen.add(threading.get_ident())
            if len(seen) > 1:
                both.set()
            assert both.wait(30)
        function(*arguments)

    monkeypatch.setattr(kernels, kernel, waiting)
    return seen


def test_results_are_in_order_and_calls_may_nest():
    nested = threads.each(lambda i: threads.each(lambda j: i * j, range(3)), range(20))
    assert nested == [[0, i, 2 * i] for i in range(20)]
    assert threads.each(abs, []) == [] and len(set(on_both(threading.get_ident))) == 2


def test_helpers_take_the_callers_settings_for_that_call_only():
    def settings():
        modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled()
        return (*modes, np.geterr()["over"], threads._flushes())

    usual = settings()
    for context in torch.no_grad, torch.inference_mode, flushing_subnormals:
        with context(), np.errstate(over="ignore"):
            assert on_both(settings) == [settings()] * 2 != [usual] * 2
        assert on_both(settings) == [usual] * 2
    assert torch.get_num_threads() == 2


def test_torchs_modes_keep_the_work_on_their_thread(spy):
    teams = spy(threads, "_on_team")
    with torch.autocast("cpu"):
        threads.each(abs, range(4))
    with torch.device("meta"):
        threads.each(abs, range(4))
    assert not teams


def test_the_earliest_error_is_raised_and_stops_the_rest():
    started, meeting = [], threading.Barrier(2, timeout=30)

    def fail(item):
        started.append(item)
        meeting.wait()
        raise ValueError(f"item {item}")

    with pytest.raises(ValueError, match="item 0"):
        threads.each(fail, range(100))
    assert sorted(started) == [0, 1] and on_both(lambda: 1) == [1, 1]


def test_ctrl_c_ends_the_call_and_leaves_the_team_usable(request):
    # A job that a shell starts in the background inherits an ignored SIGINT.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))

    def interrupt():
        if threading.current_thread() is threading.main_thread():
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        on_both(interrupt)
    assert on_both(lambda: 1) == [1, 1]


def test_a_team_that_lost_time_rests(monkeypatch, spy):
    monkeypatch.setattr(threads, "_LONGEST_REST", 1000)
    monkeypatch.setattr(threads, "_REST", 10**6)
    teams = spy(threads, "_on_team")
    for _ in range(2):
        assert threads.each(time.sleep, [0.05, 0.05]) == [None, None]
    assert len(teams) == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_does_not_wait_for_its_parents_team():
    on_both(lambda: None)
    child = multiprocessing.get_context("fork").Process(target=threads.each, args=(abs, [1, 2]))
    child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 0


def test_overlapping_calls_put_numpys_threads_back():
    first, second = blas.one_blas_thread(), blas.one_blas_thread()
    with threadpool_limits(2, "blas"):
        before = threadpool_info()
        first.__enter__()
        with second:
            during = threadpool_info()
            first.__exit__(None, None, None)
            assert threadpool_info() == during
        assert threadpool_info() == before


@pytest.mark.parametrize("kernel", ["average", "read"])
def test_a_run_is_shared_among_threads_and_repeats(kernel, counter, monkeypatch):
    model, task = counter
    data, twins = patch.twins(task, task.sample(5000), "a")
    edits = ablate.mean("L0H1", over=twins), patch.activation("L1H3", twins, at="ANS")
    torch.set_num_threads(1)
    alone = run(model, data, edits).logits
    seen = needing_two_threads(monkeypatch, kernel)
    for count in (2, 3):
        torch.set_num_threads(count)
        shared = run(model, data, edits).logits
        close(shared, alone, 1e-5)  # MKL's rounding depends on the number of threads.
        assert run(model, data, edits).logits.equal(shared)
        assert len(seen) > 1 and torch.get_num_threads() == count and torch.is_grad_enabled()


def test_the_patching_table_is_the_same_on_two_threads(counter, monkeypatch):
    seen = needing_two_threads(monkeypatch, "read")
    shared = partition.discover(*counter, n=300)  # One part each, so it is symbols that are shared.
    torch.set_num_threads(1)
    alone = partition.discover(*counter, n=300)
    assert len(seen) == 2
    close(torch.tensor(shared.shift.frame.values), alone.shift.frame.values, 1e-5)
    close(torch.tensor(shared.share.frame.values), alone.share.frame.values, 1e-5)


def test_runs_may_come_from_several_threads(counter):
    data = counter[1].sample(3000)
    expected = run(counter[0], data, ablate.zero("L0H1")).logits
    copies = [models.load("unique-count")[0] for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        for out in pool.map(lambda model: run(model, data, ablate.zero("L0H1")), copies):
            assert out.logits.equal(expected)


def test_the_trainers_gradient_is_shared_and_repeats(counter, monkeypatch):
    model, task = counter
    stepper = Stepper(models.Transformer.of(model).create(), models.Recipe())
    batch, seen = task.sample(1025), needing_two_threads(monkeypatch, "average_grad")
    (loss, gradient), again = stepper.gradient(batch), stepper.gradient(batch)
    assert len(seen) == 2 and loss == again[0] and gradient.equal(again[1])
    monkeypatch.setattr(threads, "_can_share", lambda: False)
    assert stepper.gradient(batch)[1].equal(gradient)  # whichever thread takes a part
    torch.set_num_threads(1)
    alone = stepper.gradient(batch)
    assert loss == pytest.approx(alone[0], rel=1e-6)
    close(gradient, alone[1], 1e-5)
