import numpy as np
import pytest
import torch

import models
from circuits import CircuitsError, ablate, decompose, force, run
from tests.reference import close, forward, random_model

TASK = models.UniqueCount(4, 5)
DATA = TASK.sample(10)
FULL = {"d_mlp": 7, "normalization": "LN", "positions": True, "biases": True}


@pytest.mark.parametrize("options", [{}, {"normalization": "LN", "biases": True}])
def test_qk_is_the_real_score_and_its_svd_rebuilds_it(options):
    model, tokens = random_model(TASK, **options), DATA.tokens[0]
    circuit = decompose.qk(model, "L0H1", TASK.vocab)
    _, cache = model.run_with_cache(tokens[None])
    names = [TASK.vocab.tokens[i] for i in tokens]
    close(cache["attn_scores", 0][0, 1, -1], [circuit.table["ANS", key] for key in names])
    U, S, V = (table.frame.values for table in circuit.svd())
    close(U * S @ V.T, circuit.table.frame.values)


def test_ov_is_what_attending_to_a_token_adds():
    model, data = random_model(TASK, n_layers=1), DATA.containing("c")
    on, off = (
        run(model, data, i).logits
        for i in (force.attention("L0H2", "c", "ANS"), ablate.zero("L0H2"))
    )
    close((on - off)[0], decompose.ov(model, "L0H2", TASK.vocab).table.frame.loc["c"])


def test_a_table_that_would_ignore_positions_must_be_asked_for():
    model = random_model(TASK, positions=True)
    with pytest.raises(CircuitsError, match="ignore positions"):
        decompose.qk(model, "L0H0")
    assert decompose.qk(model, "L0H0", approximate=True).table.method["ignores"] == ["positions"]


@pytest.mark.parametrize("through", "QKV")
def test_composition_against_dense_matrices(through):
    model = random_model(TASK)
    Q, K, V, out = (getattr(model, f"W_{m}").detach().numpy() for m in "QKVO")
    a = V[0, 2] @ out[0, 2]
    b = {"Q": Q[1, 0] @ K[1, 0].T, "K": K[1, 0] @ Q[1, 0].T, "V": V[1, 0] @ out[1, 0]}[through]
    expected = np.linalg.norm(a @ b) / np.linalg.norm(a) / np.linalg.norm(b)
    assert decompose.composition(model, through)["L0H2", "L1H0"] == pytest.approx(expected, 1e-4)


@pytest.mark.parametrize("options", [{}, FULL])
def test_parts_add_up_to_the_reference(options):
    model = random_model(TASK, **options)
    logits, seen = forward(model, DATA.tokens)
    by_head, by_source = decompose.logits(model, DATA), decompose.sources(model, DATA, "L1H2")
    close(by_head.total, logits[:, -1])
    close(by_source.total - by_source["rest"], by_head["L1H2"])
    close(decompose.inputs(model, DATA, "L1H2.k", position=2).total, seen["L1H2.k"][:, 2])
    score = np.einsum("nd,nkd->nk", seen["L1H2.q"][:, -1], seen["L1H2.k"]) / 2
    for by in ("query", "key"):
        close(decompose.scores(model, DATA, "L1H2", by=by).total, score)


def test_single_parts_against_interventions():
    model = random_model(TASK)
    clean, cut = (run(model, DATA, i, read="L1H0.q") for i in ([], ablate.zero("L0H1")))
    change = clean.activations["L1H0.q"] - cut.activations["L1H0.q"]
    close(decompose.inputs(model, DATA, "L1H0.q")["L0H1"], change[:, -1])
    no_b = run(model, DATA, ablate.zero("L1H2.v", at="b"))
    close(decompose.sources(model, DATA, "L1H2")["b"], clean.logits - no_b.logits)


def test_an_unexplained_writer_is_refused():
    model = random_model(TASK)
    model.add_hook("blocks.0.hook_resid_post", lambda x, hook: x + 1)
    with pytest.raises(CircuitsError, match="do not add up"):
        decompose.logits(model, DATA)


def test_answer_units_recover_planted_counts():
    model, task = models.planted({"L1H0": "a", "L1H1": "bcd"}, TASK)
    units = decompose.logits(model, task.parse("abcdd", "bbbcc")).in_answer_units()
    close(torch.cat([units["L1H0"], units["L1H1"], units.total], 1), [[1, 3, 4], [0, 2, 2]], 0.01)
