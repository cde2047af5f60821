"""What each head attends to: its rules, forced one at a time and together, and its token tables."""

from circuits import CircuitsError, Data, Table, decompose, rules, run
from circuits.engine.retention import KEPT, Retention, name_lost
from circuits.model import Adapter
from circuits.model.sites import parse_head
from circuits.rules.discovery import discover_on
from circuits.rules.samples import Samples
from circuits.table import number, percent
from interp.explain import budget
from interp.explain.overview import heads_that_matter
from interp.explain.stage import Contribution, Experiment, Stage, on_transformer
from interp.report import figure, section, table

_LARGEST_TABLE, _MOST_TABLES, _MOST_ANSWERS = 40, 8, 24
_RULES = (
    "A rule covers the queries for which it finds a key. There, fit is the share of attention "
    "that goes where it says, and output fit the share of the head's output variance that it "
    "explains. Each rule is then forced, with all other attention left as it is. It is accepted if "
    "that keeps the answers, rare ones too, on enough inputs to show it, and if it is not idle. "
    "Idle means that the head's output at those queries can be swapped or averaged without harm, "
    "even along with that of heads that might stand in for it. "
    "The last layer is searched at the answers only, since its other queries reach none."
)
_TABLES = (
    "These come from the weights, for the heads that matter. QK is the score that a query token "
    "gives a key token, and OV what attending to a token adds to each logit by the direct path."
)


def each_head(case: Experiment) -> Contribution:
    """Fit every head's rules, and force the accepted ones together."""
    samples = Samples.of(Adapter(case.model), case.task, None, budget.rule_inputs(case), case.seed)
    found = case.found["rules"] = discover_on(case.model, samples)
    rows = [{"head": head, "attention": repr(each)} for head, its in found.items() for each in its]
    method = "; ".join(f"{use} {inputs}" for use, inputs in samples.method.items())
    sections = [
        section("What each head attends to", f"{_RULES} Rules were {method}.", table(rows, True))
    ]
    if charts := _token_tables(case):
        sections.append(section("Token tables", _TABLES, *charts))
    results = {"rules": {head: [each.to_json() for each in its] for head, its in found.items()}}

    together = _together(case, samples)
    return Contribution(
        results | together.results, together.findings, [*sections, *together.sections]
    )


def _together(case: Experiment, samples: Samples) -> Contribution:
    found, data = case.found["rules"], samples.tested
    if not (accepted := sum(each.accepted for its in found.values() for each in its)):
        keys = ("rules_together", "rules_together_by_answer", "rules_together_commonest")
        return Contribution(dict.fromkeys(keys))
    clean, forced = run(case.model, data), rules.together(case.model, data, found)
    retention = Retention.of(forced, clean)
    kept = float(retention.inputs.double().mean())
    low, high = samples.interval(kept)

    which = {1: "the one accepted attention rule forced", 2: "both accepted rules forced at once"}
    forcing = which.get(accepted, f"all {accepted} accepted attention rules forced at once")
    inputs, notes = f"{len(retention.inputs):,} fresh inputs", []
    if samples.complete:
        inputs = f"all the task's {len(retention.inputs):,} inputs"
        notes.append("too few to hold any out")
    else:
        notes.append(f"95% interval {percent(low)} to {percent(high)}")
    if not case.task.own_answers:
        notes.append(f"accuracy {number(forced.accuracy)}; unforced {number(clean.accuracy)}")
    said = [
        f"With {forcing}, {percent(kept)} of {inputs} are answered as before ({'; '.join(notes)}).",
        f"Always giving the commonest answer would keep {percent(retention.commonest, 0)} of "
        f"answers, and the rules keep {percent(retention.share)}.",
    ]
    if retention.lost:
        said.append(f"But together they lose {name_lost(retention.lost)}.")
    elif low < KEPT:
        said.append(f"That does not show that they keep {percent(KEPT, 0)} of inputs whole.")
    if confining := sum(f.accepted and f.confines for findings in found.values() for f in findings):
        rest = "rule only confines" if confining == 1 else "rules only confine"
        said.append(
            f"{confining} {rest} a head's attention to some keys: how the head shares it among "
            "them is left as it is, and is not explained."
        )
    if (share := _share_forced(case, data)) < 0.995:
        said.append(
            f"The rules decide {percent(share, 0)} of the queries of the heads that matter, idle "
            "ones aside; the other queries attend as they like."
        )
    results = {
        "rules_together": kept,
        "rules_together_method": {**forced.method, "interval": (low, high)},
        "rules_together_by_answer": retention.by_answer,
        "rules_together_commonest": retention.commonest,
    }
    return Contribution(results, [" ".join(said)], [_by_answer(retention)])


def _by_answer(retention: Retention) -> dict[str, object]:
    ranked = sorted(retention.by_answer.items(), key=lambda item: item[1]["kept"])
    rows = [
        {"answer": name, "times given": f"{row['n']:,}", "kept": percent(row["kept"])}
        for name, row in ranked[:_MOST_ANSWERS]
    ]
    text = "The model's answers with all accepted rules forced at once, the least kept first."
    if len(rows) < len(ranked):
        text += f" These are {len(rows)} of {len(ranked):,}."
    return section("What the rules keep of each answer", text, table(rows))


def _share_forced(case: Experiment, data: Data) -> float:
    forced = total = 0.0
    for head in heads_that_matter(case):
        for finding in case.found["rules"][head]:
            queries = 0 if finding.idle else int(finding.queries.mask(data).sum())
            forced += queries * finding.coverage if finding.accepted else 0
            total += queries
    return forced / total if total else 1.0


def _token_tables(case: Experiment) -> list[dict[str, object]]:
    """QK where a head reads the embeddings alone, and OV where it writes to the logits."""
    vocab, data = case.task.vocab, case.task.sample(2000, case.seed)
    used = [vocab.tokens[i] for i in data.tokens[data.unpadded].unique().tolist()]
    if len(used) > _LARGEST_TABLE:
        return []
    truth = data.truth[data.answered]
    given = truth.unique() if truth.ndim == 1 else truth.any(0).nonzero()[:, 0]
    answers = [vocab.outputs[i] for i in given.tolist()]
    if vocab.values:
        answers = [
            n for n, value in zip(vocab.outputs, vocab.values, strict=True) if value is not None
        ]

    charts, last = [], case.model.cfg.n_layers - 1
    for analysis, layer, columns, title in (
        (decompose.qk, 0, used, "QK tables"),
        (decompose.ov, last, answers[:_LARGEST_TABLE], "OV tables"),
    ):
        names = [head for head in heads_that_matter(case) if parse_head(head)[0] == layer]
        try:
            whole = [
                analysis(case.model, h, vocab, approximate=True).table for h in names[:_MOST_TABLES]
            ]
        except CircuitsError as error:
            return [{"text": f"No token tables. {error}"}]
        if whole:
            shown = [
                Table(each.title, each.frame.loc[used, columns], each.method) for each in whole
            ]
            charts.append(figure("attention", shown, title=title, columns=2))
    return charts


EACH_HEAD = Stage(each_head, applies=on_transformer, passes=budget.rule_passes)
