import statistics
from itertools import combinations, product

import numpy as np
import pytest
import torch

import models
from circuits import CircuitsError, ablate, attention, edit, metrics, run
from models import VARIANTS, Lists, Positional, Prices, Recipe, pcoc
from models.architectures.positional_model import position_codes
from models.tasks.prices import N_TEXT
from models.training import setup
from tests.reference import close

PLAIN = {
    "sum": lambda x, i: sum(x[: i + 1]),
    "min": lambda x, i: min(x[: i + 1]),
    "median": lambda x, i: statistics.median(x[: i + 1]),
    "subarray": lambda x, i: max(sum(x[a:b]) for a, b in combinations(range(i + 2), 2)),
    "sort": lambda x, i: sorted(x)[i],
}
SMALL = {"n_layers": 2, "d_model": 8, "d_mlp": 6}


def reference(model, x):
    """One list at a time, in float64."""
    w, spec = (
        {k: v.detach().double().numpy() for k, v in model.named_parameters()},
        model.architecture,
    )
    encoder, sees, rope = VARIANTS[spec.variant]
    rows, x = [*range(len(x) - 1), spec.n_ctx - 1], np.array(x)[:, None]
    P = position_codes(spec.codes, spec.n_ctx).numpy()[rows]
    X = {"x": x, "x+P": np.hstack([x, P]), "diag": x * np.eye(spec.n_ctx)[rows]}[encoder] @ w[
        "W_in"
    ] + w["b_in"]
    for layer in range(spec.n_layers):
        b = {k.removeprefix(f"blocks.{layer}."): v for k, v in w.items()}
        Z, out = {"X": X, "P": P, "X+P": np.hstack([X, P])}[sees], b["attn.b_O"]
        for h in range(spec.n_heads):
            q, k = (Z @ b[f"attn.W_{m}"][h] + b[f"attn.b_{m}"][h] for m in "QK")
            scores = q @ k.T
            if rope:
                half = Z.shape[1] // 2
                turn = np.exp(1j * np.outer(range(len(x)), 1e4 ** (-np.arange(half) / half)))
                q, k = ((v[:, :half] + 1j * v[:, half:]) * turn for v in (q, k))
                scores = (q @ k.conj().T).real
            A = np.exp(scores / np.sqrt(Z.shape[1]))
            values = X @ b["attn.W_V"][h] + b["attn.b_V"][h]
            out = out + A / A.sum(1, keepdims=True) @ values @ b["attn.W_O"][h]
        X = (np.hstack([X, out]) @ b["mlp.W_in"] + b["mlp.b_in"]).clip(0) @ b["mlp.W_out"] + b[
            "mlp.b_out"
        ]
    return X @ w["W_U"] + w["b_U"]


@pytest.mark.parametrize("operation", PLAIN)
def test_answers(operation):
    data = Lists(operation).sample(30, scale=3)
    close(
        data.answers[:, :8],
        [[PLAIN[operation](x[:8], i) for i in range(8)] for x in data.tokens.tolist()],
    )
    assert data.answers[:, 8].isnan().all()


@pytest.mark.parametrize("scale", [1, 2, 5])
def test_the_sampler_has_the_law_of_redrawing(scale):
    rng = np.random.default_rng(1)
    ends = rng.uniform(-2 * scale, 2 * scale, (100_000, 2))
    ends = ends[(abs(ends) > 2).any(1) | (scale == 1)]
    theirs = ends[:, :1] + (ends[:, 1:] - ends[:, :1]) * rng.random((len(ends), 8))
    ours, levels = Lists().sample(100_000, scale=scale).tokens[:, :8].numpy(), [0.1, 0.3, 0.5, 0.9]
    for summary in (np.min, np.ptp):
        close(*(np.quantile(summary(x, axis=1), levels) / scale for x in (ours, theirs)), 0.02)


@pytest.mark.parametrize(
    ("variant", "codes"),
    [
        *product(VARIANTS, ["one-hot"]),
        *product(["positional", "standard"], ["binary", "sinusoidal"]),
    ],
)
def test_every_variant_matches_the_reference_at_any_length(variant, codes, tmp_path):
    model = Positional(variant, codes, **SMALL).build()
    for weight in model.parameters():
        weight.data.normal_(0, 0.4, generator=torch.Generator().manual_seed(weight.numel()))
    models.save(model, Lists(variable=True), tmp_path / "m")
    loaded, task = models.load(tmp_path / "m")
    for data in (task.sample(3), task.of_length(2).sample(3)):
        close(run(loaded, data).logits, [reference(model, x) for x in data.tokens.tolist()])


def test_parameter_counts_and_codes_are_the_papers():
    assert [models.count_parameters(Positional(v).build()) for v in ("positional", "standard")] == [
        84_577,
        150_273,
    ]
    assert position_codes("binary", 9)[5].tolist() == [1, -1, 1, -1]
    close(position_codes("sinusoidal", 9)[3], [np.sin(3), np.cos(3), np.sin(0.03), np.cos(0.03)])


def test_interventions_reach_attention_that_is_computed_once():
    model, data = Positional(**SMALL).create(), Lists().sample(4)
    only_first = edit("L0H0.q", lambda q, context: q * torch.tensor([0.0, 1, 1, 1])[:, None, None])
    before, after = (
        attention.record(model, data, i).activations["L0H0.pattern"] for i in ([], only_first)
    )
    close(after[0], np.full((9, 9), 1 / 9))
    close(after[1:], before[1:])
    assert not torch.equal(
        run(model, data, ablate.mean("L1H1", data)).logits, run(model, data).logits
    )


def test_metrics_by_hand():
    data = Lists("min", 2).parse("1 3", "-2, 4")
    out = run(pcoc.prefix_sum(2).compile(), data)  # says 1 4 and −2 2, for 1 1 and −2 −2
    assert (metrics.mse(out), metrics.mape(out)) == pytest.approx(((9 + 16) / 4, 150))
    out = run(pcoc.prefix_sum(2).compile(), Lists("min", 2).parse("-1 0", "1 3"))
    assert (metrics.rounded_accuracy(out), out.accuracy) == (0.5, 0.5)


@pytest.mark.parametrize("n", [2, 5, 8])
@pytest.mark.parametrize(
    ("operation", "algorithm"),
    [("sum", pcoc.prefix_sum), ("min", pcoc.prefix_minimum), ("sort", pcoc.sorting_network)],
)
def test_compiled_algorithms_match_their_simulator_at_every_scale(operation, algorithm, n):
    model = algorithm(n).compile()
    for scale in (1, 10, 100, 1000):
        data = Lists(operation, n).sample(100, scale=scale)
        simulated = torch.tensor([algorithm(n).simulate(x[:n]) for x in data.tokens.tolist()])
        size = simulated.abs().amax(1, keepdim=True)
        assert ((run(model, data).values[:, :n] - simulated).abs() / size).max() < 1e-3
        close(simulated, data.answers[:, :n], 1e-6)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda own, got, relu: [own[0] + 1], "sum of multiples"),
        (lambda own, got, relu: [relu(relu(own[0]))], "inside another"),
    ],
)
def test_a_step_that_cannot_be_compiled_is_refused(step, message):
    with pytest.raises(CircuitsError, match=message):
        pcoc.Algorithm(2, [pcoc.Round([pcoc.Message([1, None])], step)]).compile()


def test_prices_and_the_baseline_that_ignores_the_query():
    for operation, expected in (("sum", 0.694), ("min", 0.067)):
        data = Prices(operation).sample(30_000)
        assert Prices(operation).baselines(data)["mse_ignoring_query"] == pytest.approx(
            expected, rel=0.05
        )
    train, test = (Prices("multitask").sample(50, scale=c) for c in (1, 2))
    assert set(train.tokens[:, :N_TEXT].flatten().tolist()).isdisjoint([*range(20, 40), 52, 53])
    for row, answer in zip(test.tokens.tolist(), test.answers[:, 0].tolist(), strict=True):
        listed = [row[i] for i in range(1, 42) if row[i] < 40 and row[i - 1] == 42]
        asked = [row[N_TEXT + listed.index(row[i])] for i in range(45, N_TEXT) if row[i] < 40]
        assert (len(listed), len(asked), listed) == (8, 4, sorted(listed))
        assert min(listed) >= 20
        assert answer == (max if row[44] == 49 else min)(asked)


@pytest.mark.slow
@pytest.mark.parametrize(("variable", "fixed"), [(False, None), (True, None), (False, 3)])
def test_training_learns_and_resumes_exactly(variable, fixed, tmp_path):
    task, spec, _ = setup(Lists("sum", 2, variable), {}, SMALL | {"d_mlp": 16}, {})
    recipe = Recipe(300, 32, attempts=1, warmup=10, fixed_batches=fixed)
    whole = models.train(task, None, 0, recipe, spec)
    assert whole.scores["mse"] < 0.05

    def stop(steps, model):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        models.train(task, tmp_path, 0, recipe, spec, checkpoint_every=200, on_checkpoint=stop)
    assert models.train(task, tmp_path, 0, recipe, spec, resume=True).scores == whole.scores


def test_bad_inputs_stop_with_the_cause(cli):
    assert (
        cli("predict", "sort-positional", "-1 1 2 0 1 1 1 3", "--json").json["predictions"][0][
            "answer"
        ][0]
        == -1
    )
    for text, message in [
        ("1 nan 1 1 1 1 1 1", "NaN or infinite"),
        ("1e99 " * 8, "NaN or infinite"),
        ("1 " * 9, "9 entries"),
        ("1 x", "list of numbers"),
    ]:
        assert message in cli("predict", "sum-positional", text).err
    with pytest.raises(CircuitsError, match="12 positions; the model takes 9"):
        run(Positional().create(), Lists(length=11).sample(2))
    diverging = cli("train", "sum", "--out", "m", "--learning-rate", 1e6, "--checkpoint-every", 1)
    assert "diverged" in diverging.err
    assert models.about("m")["unfinished"] and models.load("m")
