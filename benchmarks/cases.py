"""Each case times both sides in turn, checks that they agree, and gives their best seconds."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import psutil
import torch
from torch.testing import assert_close

import models
from benchmarks import baselines
from benchmarks.memory import PeakMemory
from circuits import ablate, partition, patch, run, verify
from interp import sweep
from interp.sweep.cell import Cell
from models.training.stack import train_stack
from models.training.step import Stepper


@dataclass(frozen=True)
class Timing:
    work: str
    ours: float
    baseline: float
    note: str = ""


def race(*sides: Callable[[], Any], repeats: int = 3) -> tuple[list[float], list[Any]]:
    seconds, results = [float("inf")] * len(sides), [None] * len(sides)
    for _ in range(repeats):
        for index, side in enumerate(sides):
            start = time.perf_counter()
            results[index] = side()
            seconds[index] = min(seconds[index], time.perf_counter() - start)
    return seconds, results


def on_one_thread(work: Callable[[], Any]) -> Any:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return work()
    finally:
        torch.set_num_threads(threads)


def against_one_thread(name: str, work: Callable[[], Any]) -> Timing:
    """Beside a large matrix product, which shows what this machine's other cores can add."""
    square = torch.rand(2048, 2048)
    sides = [work, lambda: square @ square]
    seconds, results = race(*sides, *(partial(on_one_thread, each) for each in sides), repeats=9)
    assert_close(results[0], results[2], rtol=1e-5, atol=1e-3)
    note = f"baseline is one thread; a matrix product gains {seconds[3] / seconds[1]:.1f}×"
    return Timing(name, seconds[0], seconds[2], note)


class Cases:
    def __init__(self, source: str) -> None:
        self.model, self.task = models.load(source)
        self.data = self.task.sample(100_000)
        run(self.model, self.data)  # Compile first: it happens once for an installation.

    @cached_property
    def best_batch(self) -> tuple[int, float]:
        """The baseline's quickest batch size, and its seconds for one input."""
        tokens, sizes = self.data.tokens[:8192], (64, 128, 256, 512, 1024, 2048, 8192)
        seconds, _ = race(*(partial(baselines.logits, self.model, tokens, n) for n in sizes))
        return sizes[seconds.index(min(seconds))], min(seconds) / len(tokens)

    def ablation(self) -> Timing:
        batch = self.best_batch[0]
        seconds, logits = race(
            lambda: run(self.model, self.data, ablate.zero("L0H1")).logits,
            lambda: baselines.zero_ablation(self.model, self.data.tokens, batch, 0, 1),
        )
        assert_close(*logits, rtol=0, atol=2e-3 * float(logits[1].abs().max()))
        return Timing(
            "a layer-0 ablation, 100,000 inputs", seconds[0], seconds[1], f"batch {batch}"
        )

    def table(self) -> Timing:
        data, batch = self.task.sample(10_000), self.best_batch[0]
        twins = [patch.twins(self.task, data, symbol) for symbol in self.task.vocab.symbols]
        pairs = [(a.tokens, b.tokens) for a, b in twins]
        (ours, theirs), (found, expected) = race(
            lambda: partition.discover(self.model, self.task, len(data)),
            lambda: baselines.patching_table(self.model, pairs, batch),
        )
        assert_close(torch.tensor(found.shift.frame.values).double(), expected, rtol=0, atol=1e-3)
        return Timing(
            "the head × symbol patching table", ours, theirs, "ours also draws its inputs"
        )

    def training(self) -> Timing:
        spec, recipe = models.Transformer.of(self.model), models.Recipe()
        batches = self.task.batches(30, 512, 0)
        steps = Stepper(spec.create(), recipe).step, baselines.training_step(spec.create(), recipe)
        (ours, theirs), losses = race(
            *(lambda step=step: [step(batch, 1e-4) for batch in batches] for step in steps),
            repeats=5,
        )
        assert_close(*losses, rtol=1e-2, atol=0)
        return Timing("a training step, batch 512", ours / len(batches), theirs / len(batches))

    def table_threads(self) -> Timing:
        def table() -> list[Any]:
            found = partition.discover(self.model, self.task, 10_000)
            return [torch.tensor(each.frame.values) for each in (found.shift, found.share)]

        return against_one_thread("the head × symbol patching table", table)

    def ablation_threads(self) -> Timing:
        return against_one_thread(
            "a layer-0 ablation, 100,000 inputs",
            lambda: run(self.model, self.data, ablate.zero("L0H1")).logits,
        )

    def training_threads(self) -> Timing:
        spec, batches = models.Transformer.of(self.model), self.task.batches(30, 2048, 0)

        def trainer() -> Callable[[], list[float]]:
            stepper = Stepper(spec.create(), models.Recipe())
            return lambda: [stepper.step(batch, 1e-4) for batch in batches]

        (ours, alone), losses = race(trainer(), partial(on_one_thread, trainer()), repeats=5)
        assert_close(*losses, rtol=1e-3, atol=0)
        note = "baseline is the same code on one thread"
        return Timing("a training step, batch 2,048", ours / 30, alone / 30, note)

    def verify(self) -> Timing:
        threads, per_input = torch.get_num_threads(), self.best_batch[1]
        small = verify.exhaustive(self.model, self.task, ablate.zero("L1H0"), without="defghij")
        words = torch.cartesian_prod(*[torch.arange(3)] * self.task.length)
        data = self.task.label(self.task.frame(words))
        theirs = baselines.zero_ablation(self.model, data.tokens, 512, 1, 0).argmax(-1)
        assert abs(int((theirs != data.truth).sum()) - (small.wrong or 0)) <= (
            small.borderline or 0
        )
        with PeakMemory() as peak:
            (ours,), (found,) = race(
                lambda: verify.exhaustive(self.model, self.task, threads=threads), repeats=1
            )
        note = f"{found.wrong:,} wrong; peak {peak.bytes / 1e9:.2f} GB; baseline extrapolated"
        return Timing(f"verify, {found.inputs:,} inputs", ours, per_input * found.inputs, note)

    def sweep(self) -> Timing:
        """The seeds make one stack, which takes one core however many the baseline has."""
        spec = models.Mixer("dot+sftm", d_model=8, d_mlp=8)
        recipe = models.Recipe(steps=800, batch_size=32, weight_decay=0.0, attempts=1)
        cells = [Cell(spec.task, spec, recipe, seed, ()) for seed in range(128)]
        train_stack(spec.task, [0, 1], replace(recipe, steps=1), spec)  # Compile first.
        with tempfile.TemporaryDirectory() as folder:
            (ours, theirs), (_, alone) = race(
                lambda: sweep.run(cells, folder, processes=1),
                lambda: [models.train(spec.task, None, i, recipe, spec).accuracy for i in range(8)],
                repeats=1,
            )
            assert_close(sweep.load(folder)["accuracy"][:8].tolist(), alone, rtol=0, atol=0.03)
        note = "d = p = 8, 800 steps of 32; baseline is models.train"
        return Timing("a sweep of 128 seeds, for each model", ours / 128, theirs / 8, note)

    def scaling(self) -> Timing:
        seconds, working = [], []
        for data in (self.task.sample(1_000_000), self.data):
            before = psutil.Process().memory_info().rss
            with PeakMemory() as peak:
                out = run(self.model, data, ablate.zero("L0H1"))
            working.append(max(0, peak.bytes - before - out.logits.nbytes) / 1e6)
            seconds += race(partial(run, self.model, data, ablate.zero("L0H1")))[0]
        note = f"baseline is 10 × 100,000; extra memory {working[0]:.0f} MB and {working[1]:.0f} MB"
        return Timing("run on 1,000,000 inputs", seconds[0], 10 * seconds[1], note)
