"""What each head attends to: its rules, forced one at a time and together, and its token tables."""

from circuits import CircuitsError, Data, Table, decompose, rules, run
from circuits.model.sites import parse_head
from circuits.table import number, percent
from interp.explain import budget
from interp.explain.overview import heads_that_matter
from interp.explain.stage import Contribution, Experiment, Stage, on_transformer
from interp.report import figure, section, table

_LARGEST_TABLE, _MOST_TABLES = 40, 8
_RULES = (
    "A rule covers the queries for which it finds a key. There, fit is the share of attention "
    "that goes where it says, and output fit the share of the head's output variance that it "
    "explains. Each rule is then forced on fresh inputs, with all other attention left as it is. "
    "The last layer is searched at the answers only, since its other queries reach none."
)
_TABLES = (
    "These come from the weights, for the heads that matter. QK is the score that a query token "
    "gives a key token, and OV what attending to a token adds to each logit by the direct path."
)


def each_head(case: Experiment) -> Contribution:
    """Fit every head's rules, and force the accepted ones together."""
    fitted, fresh = case.task.two_samples(budget.rule_inputs(case), case.seed)
    found = case.found["rules"] = rules.discover(case.model, fitted, len(fitted), test=fresh)
    rows = [{"head": head, "attention": repr(each)} for head, its in found.items() for each in its]
    method = "; ".join(f"{k} {v}" for k, v in (next(iter(found.values()))[0].method or {}).items())
    sections = [
        section("What each head attends to", f"{_RULES} Rules were {method}.", table(rows, True))
    ]
    if charts := _token_tables(case):
        sections.append(section("Token tables", _TABLES, *charts))
    results = {"rules": {head: [each.to_json() for each in its] for head, its in found.items()}}

    if not (accepted := sum(each.survives for its in found.values() for each in its)):
        return Contribution(results | {"rules_together": None}, [], sections)
    clean, forced = run(case.model, fresh), rules.together(case.model, fresh, found)
    changed = forced.changed(clean).reshape(len(fresh), -1).any(1)
    kept = 1 - int(changed.sum()) / len(clean.correct_inputs)
    which = {1: "the one accepted attention rule forced", 2: "both accepted rules forced at once"}
    forcing = which.get(accepted, f"all {accepted} accepted attention rules forced at once")
    accuracy = f" (accuracy {number(forced.accuracy)}; unforced {number(clean.accuracy)})"
    finding = (
        f"With {forcing}, {percent(kept)} of {len(clean.correct_inputs):,} fresh inputs are "
        f"answered as before{'' if case.task.own_answers else accuracy}."
    )
    if (share := _share_forced(case, fresh)) < 0.995:
        finding += (
            f" The rules decide {percent(share, 0)} of the queries of the heads that matter; "
            "the other queries attend as they like."
        )
    together = {"rules_together": kept, "rules_together_method": forced.method}
    return Contribution(results | together, [finding], sections)


def _share_forced(case: Experiment, data: Data) -> float:
    findings = [each for head in heads_that_matter(case) for each in case.found["rules"][head]]
    counts = [int(each.queries.mask(data).sum()) for each in findings]
    pairs = zip(findings, counts, strict=True)
    return (
        sum(each.coverage * n for each, n in pairs if each.survives) / sum(counts) if counts else 1
    )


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
