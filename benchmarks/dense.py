"""Models with positions, norms and MLPs: GPT-2, and a small one of its kind."""

import itertools
import random
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.testing import assert_close

import models
from benchmarks import baselines
from benchmarks.cases import Timing, race
from benchmarks.memory import PeakMemory
from circuits import Data, Intervention, ablate, heads, measure, metrics, patch, run, run_each
from models.training.step import Stepper

_SMALL = models.Transformer(
    d_vocab=154,
    n_ctx=24,
    d_model=64,
    d_head=16,
    d_mlp=256,
    normalization="LN",
    positions=True,
    biases=True,
)
_NAMES = ("Mary", "John", "Tom", "Sarah", "Paul", "Laura", "Peter", "Anna")
_SENTENCE = "When {} and {} went to the school, {} gave a bag to"


def _tokens(n: int) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    return torch.randint(_SMALL.d_vocab, (n, _SMALL.n_ctx), generator=generator)


class Small:
    def __init__(self) -> None:
        self.model = _SMALL.create()

    def dense_ablation(self) -> Timing:
        tokens, sizes = _tokens(20_000), (32, 64, 128, 256, 512, 2048)
        by_hooks = partial(baselines.zero_ablation, self.model, layer=0, head=1)
        seconds, _ = race(*(partial(by_hooks, tokens[:2048], size) for size in sizes))
        batch = sizes[seconds.index(min(seconds))]
        (ours, theirs), (out, expected) = race(
            lambda: run(self.model, tokens, ablate.zero("L0H1")), lambda: by_hooks(tokens, batch)
        )
        assert out.method["evaluator"] == "dense"
        assert_close(out.logits, expected, rtol=0, atol=1e-4)
        return Timing("a layer-0 ablation with MLPs, 20,000 inputs", ours, theirs, f"batch {batch}")

    def dense_training(self) -> Timing:
        recipe, timings = models.Recipe(), []
        for size in (64, 256, 512):
            batches = [Data(each, each[:, 3]) for each in _tokens(5120).split(size)]
            stepper = Stepper(_SMALL.create(), recipe)
            steps = stepper.step, baselines.training_step(_SMALL.create(), recipe)
            seconds, losses = race(*(partial(_train, step, batches) for step in steps), repeats=3)
            assert stepper.arrangement is not None
            assert_close(*losses, rtol=1e-3, atol=0)
            timings.append((size, seconds[0] / len(batches), seconds[1] / len(batches)))
        size, ours, theirs = min(timings, key=lambda each: each[2] / each[0])
        note = "; ".join(f"{b / a:.1f}× at batch {n}" for n, a, b in timings)
        return Timing(f"a training step with MLPs, batch {size}", ours, theirs, note)

    def means(self) -> Timing:
        """Of our own: a reference that is shared should be run once."""
        tokens, over = _tokens(200), _tokens(10_000)
        places = itertools.product([*heads(self.model), "L0.mlp"], [None, -1, -2])
        variants = {key: ablate.mean(key[0], over, at=key[1]) for key in places}
        (ours, theirs), (together, apart) = race(
            lambda: run_each(self.model, tokens, variants),
            lambda: {key: run(self.model, tokens, each) for key, each in variants.items()},
            repeats=2,
        )
        for key in variants:
            assert_close(together[key].logits, apart[key].logits, rtol=0, atol=1e-4)
        note = f"baseline is one `run` each; all cost {ours / theirs * len(variants):.1f} of them"
        return Timing(f"{len(variants)} mean ablations over 10,000 inputs", ours, theirs, note)

    def dense_scaling(self) -> Timing:
        seconds, working = [], []
        for tokens in (_tokens(10_000), _tokens(100_000)):
            call = partial(run, self.model, tokens, ablate.zero("L0H1"))
            with PeakMemory() as peak:
                out = call()
            working.append(max(0, peak.bytes - peak.before - out.logits.nbytes) / 1e6)
            seconds += race(call, repeats=2)[0]
        note = f"baseline is 10 × 10,000; extra memory {working[1]:.0f} MB and {working[0]:.0f} MB"
        return Timing("run with MLPs on 100,000 inputs", seconds[1], 10 * seconds[0], note)


def _train(step: Callable[[Data, float], float], batches: list[Data]) -> list[float]:
    return [step(batch, 1e-4) for batch in batches]


class Gpt2:
    """16 indirect-object sentences of 15 tokens, and twins with a third name as the subject."""

    def __init__(self) -> None:
        self.model, _ = models.load("openai-community/gpt2")
        rng = random.Random(0)
        names = [rng.sample(_NAMES, 3) for _ in range(16)]
        self.clean, self.corrupt = (
            self.model.to_tokens([_SENTENCE.format(*each[:2], each[i]) for each in names])
            for i in (0, 2)
        )
        self.right, self.wrong = (
            torch.tensor([self.model.to_single_token(f" {each[i]}") for each in names])
            for i in (1, 0)
        )

    def _lead(self, logits: Tensor) -> Tensor:
        rows = torch.arange(len(logits))
        return logits[rows, self.right] - logits[rows, self.wrong]

    def _race(self, work: str, cells: Mapping[tuple[str, Any], Intervention]) -> Timing:
        """Each cell is a hook's name and the index of what is patched. Both sides run once."""

        def metric(out: Any, clean: Any) -> Tensor:
            return metrics.logit_difference(out, self.right, self.wrong)

        with PeakMemory() as peak:
            (ours,), (found,) = race(
                lambda: measure(self.model, self.clean, cells, metric), repeats=1
            )
        (theirs,), (expected,) = race(
            lambda: baselines.patch_each(self.model, self.clean, self.corrupt, cells, self._lead),
            repeats=1,
        )
        assert_close(torch.stack([*found.values()]), expected, rtol=0, atol=2e-3)
        return Timing(work, ours, theirs, f"peak {peak.bytes / 1e9:.1f} GB")

    def gpt2_heads(self) -> Timing:
        cells = {
            (f"blocks.{layer}.attn.hook_z", (..., head)): patch.activation(
                f"L{layer}H{head}", self.corrupt
            )
            for layer, head in itertools.product(range(12), range(12))
        }
        return self._race("patching each of GPT-2's 144 heads, 16 pairs", cells)

    def gpt2_stream(self) -> Timing:
        cells = {
            (f"blocks.{layer}.hook_resid_pre", (position,)): patch.activation(
                f"L{layer}.resid_pre", self.corrupt, at=position
            )
            for layer, position in itertools.product(range(12), range(self.clean.shape[1]))
        }
        return self._race("patching its stream by layer and position", cells)
