"""Yang and Chiang, "Counting Like Transformers" (arXiv 2404.04393)."""

import copy
import random
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import torch

from circuits import CircuitsError, run
from circuits.claims import Claim, Verdict, at_least, at_most, equals, near
from circuits.model import Model
from interp.report import figure, section, table
from interp.studies.study import Request, Study, StudyResult
from models import Transformer, logic
from models.formulas.task import Language
from models.loading import check_device
from models.logic import examples
from models.logic.reverse import log10_width

_PAPER = "arXiv 2404.04393, its rebuttal and its authors' compiler"
_REFERENCE = "our reference measurements of each wiring"
_LENGTHS = [2**k for k in range(4, 12)]
_HARD = "four hard Dyck-1 words at each length 16, 32, …, 2,048, in float32"
_MODES: dict[str, dict[str, Any]] = {
    "bounded": {},
    "normalised": {"normalised": True},
    "post-norm": {"post_norm": True},
}
_CLAIMS = {
    name: Claim(name, statement, expect, _PAPER)
    for name, statement, expect in [
        ("depths", "modal depths of the six examples", equals([1, 2, 3, 2, 2, 3])),
        ("compiles", "every example compiles exactly, in all three modes", near(1.0)),
        ("blocks", "the examples' blocks for each level of depth", at_most(4)),
        (
            "post-norm",
            "longest right length, with the paper's post-norm",
            at_least(_LENGTHS[-1], published="any length"),
        ),
        ("generation", "masked samples of Dyck-1 that end are balanced", near(1.0)),
        ("reverse", "a fixed-precision transformer has an equivalent formula", near(1.0)),
        ("reverse-size", "log₁₀ of that formula's width for 4-bit GPT-2", near(928.26, 0.05)),
    ]
}
_REFERENCES = {
    name: Claim(name, f"longest right length, {how}", equals(length), _REFERENCE, reference=True)
    for name, how, length in [
        ("bounded-2048", "built for 2,048", 2048),
        ("bounded-64", "built for 64", 128),
        ("normalised", "normalised with ε = 1e-30", 2048),
        ("default-epsilon", "normalised with ε = 1e-5", 16),
    ]
}


def prepare(request: Request) -> Study:
    if request.model:
        raise CircuitsError("This study compiles its own models, so it takes no --model.")
    check_device(request.device)
    subject = {"command": "reproduce", "study": "counting-logic", "seed": request.seed}
    notices = ["No model is trained. The sampled words and the toy models come from one seed."]
    return Study("Counting logic, compiled", subject, notices, lambda: _measure(request.seed))


def _measure(seed: int) -> StudyResult:
    built = {
        (name, mode): logic.compile(*example, **options)
        for name, example in examples.ALL.items()
        for mode, options in _MODES.items()
    }
    depths = [built[name, "bounded"].task.parsed.depth for name in examples.ALL][:6]
    blocks = max(each.model.cfg.n_layers / each.task.parsed.depth for each in built.values())
    verdicts = [
        _CLAIMS["depths"].check(depths, "majority, a*b*, a*b*a*, aⁿbⁿcⁿ, Dyck-1, hello"),
        _CLAIMS["compiles"].check(
            min(_accuracy(each, seed) for each in built.values()),
            "against the interpreter, on all words to length 6 and one random word of 1,000",
        ),
        _CLAIMS["blocks"].check(blocks, "the most, over examples and modes"),
        _post_norm(),
        *_generation_and_reverse(seed),
        *_references(),
    ]
    rows = [
        {"program": name, "mode": mode, "model": repr(each)} for (name, mode), each in built.items()
    ]
    dyck = built["dyck-1", "bounded"]
    traces = [figure("lines", dyck.read(each, "(()())))((")) for each in ("depth", "depth < 0")]
    return StudyResult(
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


def _dyck(length: int, **options: Any) -> Model:
    options |= {"dtype": "float32", "check_precision": False}
    return logic.compile(*examples.DYCK, length, **options).model


def _longest(model: Model) -> int:
    """The last length before the first at which a hard word is answered wrongly."""
    task = Language(examples.DYCK.program, tuple(examples.DYCK.alphabet), _LENGTHS[-1])
    for n in _LENGTHS:
        h = n // 2
        data = task.parse(
            "(" * h + ")" * h, "()" * h, "()" * (h - 1) + ")(", "(" * (h + 1) + ")" * (h - 1)
        )
        if not torch.equal(run(model, data).predicted[:, -1], data.truth[:, -1]):
            return n // 2
    return n


def _with_usual_epsilon(model: Model) -> Model:
    model = copy.deepcopy(model)
    for part in model.modules():
        if hasattr(part, "eps"):
            part.eps = 1e-5
    return model


def _post_norm() -> Verdict:
    model = _dyck(2048, post_norm=True)
    usual = _longest(_with_usual_epsilon(model))
    note = f"With ε = 1e-5, which the authors' compiler keeps, the longest is {usual:,}"
    return _CLAIMS["post-norm"].check(_longest(model), f"{_HARD}, with ε = 1e-30", note)


def _references() -> list[Verdict]:
    small, normalised = _dyck(64), _dyck(2048, normalised=True)
    stretched = replace(Transformer.of(small), n_ctx=2049).build()
    weights = {name: w for name, w in small.state_dict().items() if "W_pos" not in name}
    stretched.load_state_dict(weights, strict=False)
    wirings = {
        "bounded-2048": _dyck(2048),
        "bounded-64": stretched,
        "normalised": normalised,
        "default-epsilon": _with_usual_epsilon(normalised),
    }
    return [_REFERENCES[name].check(_longest(model), _HARD) for name, model in wirings.items()]
