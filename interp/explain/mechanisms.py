"""How each head works: its attention rules and its token tables."""

from circuits import CircuitsError, Table, decompose, rules
from circuits.sites import parse_head
from interp.explain import budget
from interp.explain.circuit import circuit  # noqa: F401  (its released path)
from interp.explain.stage import Evidence, Experiment, Stage, on_transformer
from interp.report import figure, section, table

_LARGEST_TABLE = 40
_RULES = (
    "Fit is the share of attention that goes where the rule says, where it finds a key. Output "
    "fit is the share of the head's output variance that the rule explains. Each rule is then "
    "forced on fresh inputs. The last layer is searched at the answer position only, since its "
    "other queries reach no answer."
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


EACH_HEAD = Stage(each_head, applies=on_transformer, passes=budget.rule_passes)
