"""How each head works: its attention rules, its token tables, and which heads feed it."""

from circuits import CircuitsError, Table, decompose, rules, wiring
from circuits.sites import parse_head
from interp.explain import budget
from interp.explain.stage import Evidence, Experiment, Stage, listing, on_transformer
from interp.report import figure, section, table

_LARGEST_TABLE = 40
_EDGE = 0.05
_RULES = (
    "Fit is the share of attention that goes where the rule says, where it finds a key. Output "
    "fit is the share of the head's output variance that the rule explains. Each rule is then "
    "forced on fresh inputs. The last layer is searched at the answer position only, since its "
    "other queries reach no answer."
)
_CIRCUIT = (
    "Each path from a head into a later head's query, key or value is patched from an unrelated "
    "input. Paths that back each other up can each look unimportant."
)


def each_head(case: Experiment) -> Evidence:
    found = rules.discover(case.model, case.task, budget.rule_inputs(case), case.seed)
    sentences = [(head, repr(finding)) for head, its in found.items() for finding in its]
    overview = table([{"head": head, "attention": text} for head, text in sentences], brief=True)
    method = "; ".join(f"{k} {v}" for k, v in (next(iter(found.values()))[0].method or {}).items())
    sections = [section("What each head attends to", f"{_RULES} Rules were {method}.", overview)]
    for head, its in found.items():
        text = [f"{sentence[0].upper()}{sentence[1:]}." for sentence in map(repr, its)]
        sections.append(section(head, *text, *_token_tables(case, head)))
    return Evidence(
        {"rules": {h: [f.to_json() for f in its] for h, its in found.items()}}, [], sections
    )


def _token_tables(case: Experiment, head: str) -> list[dict[str, object]]:
    """QK where the head reads the embeddings alone, and OV where it writes to the logits."""
    vocab, layer, data = (
        case.task.vocab,
        parse_head(head)[0],
        case.task.sample(2000, case.seed),
    )
    used = [vocab.tokens[i] for i in data.tokens.unique().tolist()]
    answers = [vocab.outputs[i] for i in data.truth[data.answered].unique().tolist()]
    if vocab.values:
        answers = [
            name for name, v in zip(vocab.outputs, vocab.values, strict=True) if v is not None
        ]
    wanted = [(decompose.qk, used)] if layer == 0 else []
    if layer == case.model.cfg.n_layers - 1:
        wanted.append((decompose.ov, answers))
    charts = []
    for analysis, columns in wanted if len(used) <= _LARGEST_TABLE else []:
        try:
            whole = analysis(case.model, head, vocab, approximate=True).table
        except CircuitsError as error:
            return [{"text": f"No token tables. {error}"}]
        shown = Table(whole.title, whole.frame.loc[used, columns], whole.method)
        charts.append(figure("heatmap", shown))
    return charts


def circuit(case: Experiment) -> Evidence:
    n = budget.circuit_inputs(case)
    data, other = (case.task.sample(n, case.seed + i) for i in (0, 1))
    importance = wiring.importance(case.model, data, other)
    results = {"importance": importance.frame.iloc[:, 0].to_dict(), "circuit": []}
    sections = [
        section("Which heads matter", figure("bars", importance, y_title="share of answers"))
    ]
    if case.model.cfg.n_layers == 1:
        return Evidence(results, [], sections)
    among = budget.traced_heads(case, results["importance"])
    try:
        edges = wiring.edges(case.model, data, other, among)
    except CircuitsError as error:
        return Evidence(results, [], [*sections, section("The circuit", f"Not drawn. {error}")])
    strong = {path: effect for path, effect in edges.frame.stack().items() if effect >= _EDGE}
    results["circuit"] = [
        {"from": sender, "to": receiver[:-2], "through": receiver[-1].upper(), "effect": effect}
        for (sender, receiver), effect in strong.items()
    ]
    feeds = {r: [s for s, to in strong if to == r] for r in edges.frame.columns}
    text = " ".join(f"{r} reads {listing(senders)}." for r, senders in feeds.items() if senders)
    drawn = figure("circuit", edges, threshold=_EDGE), figure("heatmap", edges)
    limits = []
    if len(among) < len(results["importance"]):
        limits.append(
            f"Paths were tested only among the {len(among)} of {len(results['importance'])} heads "
            "whose resampling changes most answers; circuits.wiring.edges tests others."
        )
    text = text or ("No single tested path matters." if limits else "No single path matters.")
    drawing = section("The circuit", _CIRCUIT, *limits, text, *drawn)
    return Evidence(results, limits, [*sections, drawing])


CIRCUIT = Stage(circuit, applies=on_transformer, passes=budget.circuit_passes)
EACH_HEAD = Stage(each_head, applies=on_transformer, passes=budget.rule_passes)
