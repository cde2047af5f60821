"""Runs that overlap in threads leave the process, and a model that they share, as they were."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch._dynamo import eval_frame

import models
from circuits import run
from circuits.model import Adapter
from interp.sweep.jobs import Training, work
from models.architectures import transformer

TOKENS = torch.tensor([[0, 1, 2], [2, 1, 1]])


@pytest.fixture
def model():
    return models.Transformer(3, 3, n_layers=1, n_heads=2, d_model=8).create().train()


def test_the_first_run_to_start_may_be_the_first_to_end(model):
    first, second = Adapter(model).evaluating(), Adapter(model).evaluating()
    with torch.enable_grad():  # This mode is a thread's own, and there is only one thread here.
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        during = eval_frame._stance.stance, model.blocks[0].training
        second.__exit__(None, None, None)
    assert during == ("force_eager", False)
    assert (eval_frame._stance.stance, model.blocks[0].training) == ("default", True)


def test_a_run_does_not_meet_the_hooks_of_another_thread(model):
    adapter, expected = Adapter(model), run(model, TOKENS).logits
    others = []
    with ThreadPoolExecutor(1) as pool:

        def zero(z):
            if not others:
                others.append(pool.submit(adapter.call, TOKENS, {}))
                threading.Event().wait(0.1)  # Time for it to run, if it does not wait its turn.
            return z * 0

        cut = adapter.call(TOKENS, {"blocks.0.attn.hook_z": zero})
    assert not torch.allclose(cut[:, -1], expected)
    torch.testing.assert_close(others[0].result()[:, -1], expected)


def test_models_built_at_once_leave_the_warning_filters(model, monkeypatch):
    second_began, first_ended, others = threading.Event(), threading.Event(), []

    def config(options, real=transformer.configure):
        if others:
            second_began.set()
            first_ended.wait(20)
        else:
            others.append(None)
            others.append(pool.submit(shape.build))
            second_began.wait(0.1)  # Time for it to begin, if it does not wait its turn.
        return real(options)

    shape, before = models.Transformer(3, 3), list(warnings.filters)
    monkeypatch.setattr(transformer, "configure", config)
    with ThreadPoolExecutor(1) as pool:
        shape.build()
        first_ended.set()
    assert others[1].result() and warnings.filters == before


def test_overlapping_jobs_of_a_sweep_put_the_threads_back():
    entered, both, done = (threading.Event() for _ in range(3))

    def job(reached, awaited):
        class Waiting(Training):
            def run(self):
                reached.set()
                awaited.wait(20)
                return []

        return Waiting([], frozenset())

    def second():
        entered.wait(20)
        work(job(both, done))
        return torch.get_num_threads()

    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        with ThreadPoolExecutor(1) as pool:
            other = pool.submit(second)
            work(job(entered, both))
            done.set()
        assert (other.result(), torch.get_num_threads()) == (3, 3)
    finally:
        torch.set_num_threads(before)
