"""Yang and Chiang, "Counting Like Transformers" (arXiv 2404.04393)."""

import random
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import torch

from circuits import CircuitsError, run
from circuits.claims import Claim, Verdict, at_most, equals, near
from circuits.model import Model
from interp.report import figure, section, table
from interp.studies.study import Outcome, Request, Study
from models import Transformer, logic
from models.loading import check_device
from models.logic import examples
from models.logic.reverse import log10_width

_PAPER = "arXiv 2404.04393, its rebuttal and its authors' compiler"
_REFERENCE = "our reference measurements of each wiring"
_LENGTHS = [2**k for k in range(4, 12)]
_HARD = "four hard Dyck-1 words at each length 16, 32, …, 2,048, in float32"
_CLAIMS = {
    name: Claim(name, statement, expect, source)
    for name, statement, expect, source in [
        ("depths", "modal depths of the six examples", equals([1, 2, 3, 2, 2, 3]), _PAPER),
        ("compiles", "every example compiles exactly, in both modes", near(1.0), _PAPER),
        ("blocks", "the examples' blocks for each level of depth", at_most(4), _PAPER),
        ("generation", "masked samples of Dyck-1 that end are balanced", near(1.0), _PAPER),
        ("reverse", "a fixed-precision transformer has an equivalent formula", near(1.0), _PAPER),
        (
            "reverse-size",
            "log₁₀ of that formula's width for 4-bit GPT-2",
            near(928.26, 0.05),
            _PAPER,
        ),
        ("bounded-2048", "longest right length, built for 2,048", equals(2048), _REFERENCE),
        ("bounded-64", "longest right length, built for 64", equals(128), _REFERENCE),
        ("normalised", "longest right length, normalised with ε = 1e-30", equals(2048), _REFERENCE),
        (
            "default-epsilon",
            "longest right length, normalised with ε = 1e-5",
            equals(16),
            _REFERENCE,
        ),
        ("post-norm", "longest right length, with the paper's post-norm", equals(2048), _REFERENCE),
    ]
}


def prepare(request: Request) -> Study:
    if request.model:
        raise CircuitsError("This study compiles its own models, so it takes no --model.")
    check_device(request.device)
    subject = {"command": "reproduce", "study": "counting-logic", "seed": request.seed}
    return Study("Counting logic, compiled", subject, [], lambda: _measure(request.seed))


def _measure(seed: int) -> Outcome:
    built = {
        (name, normalised): logic.compile(*example, normalised=normalised)
        for name, example in examples.ALL.items()
        for normalised in (False, True)
    }
    depths = [built[name, False].task.parsed.depth for name in examples.ALL][:6]
    blocks = max(each.model.cfg.n_layers / each.task.parsed.depth for each in built.values())
    verdicts = [
        _CLAIMS["depths"].check(depths, "majority, a*b*, a*b*a*, aⁿbⁿcⁿ, Dyck-1, hello"),
        _CLAIMS["compiles"].check(
            min(_accuracy(each, seed) for each in built.values()),
            "against the interpreter, on all words to length 6 and one random word of 1,000",
        ),
        _CLAIMS["blocks"].check(blocks, "the most, over examples and modes"),
        *_generation_and_reverse(seed),
        *_wirings(),
    ]
    rows = [
        {"program": name, "mode": "normalised" if normalised else "bounded", "model": repr(each)}
        for (name, normalised), each in built.items()
    ]
    dyck = built["dyck-1", False]
    traces = [figure("lines", dyck.read(each, "(()())))((")) for each in ("depth", "depth < 0")]
    return Outcome(
        verdicts, [section("The models", table(rows)), section("Dyck-1's directions", *traces)]
    )


def _accuracy(built: logic.Compiled, seed: int) -> float:
    task = built.task
    long = "".join(random.Random(seed).choices(task.alphabet, k=1000))
    short = map("".join, product(task.alphabet, repeat=6))
    return min(run(built.model, data).accuracy for data in (task.parse(*short), task.parse(long)))


def _generation_and_reverse(seed: int) -> Iterator[Verdict]:
    writer = logic.compile(*examples.DYCK, 40, next_token=examples.DYCK_NEXT)
    samples = [writer.generate("(", seed + i, limit=40) for i in range(30)]
    ended = [logic.accepts(examples.DYCK.program, word) for word, done in samples if done]
    note = f"{len(ended)} of 30 samples ended within 40 symbols"
    yield _CLAIMS["generation"].check(sum(ended) / len(ended), note)

    words, agreed = [word for n in range(7) for word in product("ab", repeat=n)], []
    for index in range(5):
        model = Transformer(3, 8, 1, 1, 2, 2, d_vocab_out=2).create(seed + index)
        model.embed.W_E.data *= 100
        toy = logic.FixedPoint(model, "ab")
        program = toy.program()
        agreed += [logic.accepts(program, word) == toy.accepts(word) for word in words]
    method = "five random 3-bit models of width 2, on all words to length 6"
    yield _CLAIMS["reverse"].check(sum(agreed) / len(agreed), method)
    yield _CLAIMS["reverse-size"].check(log10_width(4, 768), "arithmetic")


def _wirings() -> Iterator[Verdict]:
    def dyck(length: int, **options: Any) -> logic.Compiled:
        return logic.compile(
            *examples.DYCK, length, dtype="float32", check_precision=False, **options
        )

    bounded, small, normalised = dyck(2048), dyck(64).model, dyck(2048, normalised=True).model

    def longest(model: Model) -> int:
        for n in _LENGTHS:
            h = n // 2
            words = (
                "(" * h + ")" * h,
                "()" * h,
                "()" * (h - 1) + ")(",
                "(" * (h + 1) + ")" * (h - 1),
            )
            data = bounded.task.parse(*words)
            if not torch.equal(run(model, data).predicted[:, -1], data.truth[:, -1]):
                return n // 2
        return n

    stretched = replace(Transformer.of(small), n_ctx=2049).build()
    weights = {name: w for name, w in small.state_dict().items() if "W_pos" not in name}
    stretched.load_state_dict(weights, strict=False)
    yield _CLAIMS["bounded-2048"].check(longest(bounded.model), _HARD)
    yield _CLAIMS["bounded-64"].check(longest(stretched), _HARD)
    yield _CLAIMS["normalised"].check(longest(normalised), _HARD)
    for part in normalised.modules():
        if hasattr(part, "eps"):
            part.eps = 1e-5
    yield _CLAIMS["default-epsilon"].check(longest(normalised), _HARD)
    yield _CLAIMS["post-norm"].not_applicable(
        "the paper's post-norm needs permanent hooks, and we compile only to stock models."
    )
