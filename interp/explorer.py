"""A notebook widget: type an input, switch interventions on and off, and watch the model."""

from collections.abc import Mapping, Sequence
from typing import Any

import jinja2

from circuits import CircuitsError, Data, Intervention, ablate, attention, decompose, heads, run
from circuits.model import Model
from models import Task

__all__ = ["explore"]

_MAX_HEADS, _MAX_POSITIONS = 64, 40
_SWITCH = {"width": "auto", "margin": "0 24px 0 0"}


def explore(
    model: Model,
    task: Task,
    switches: Mapping[str, Intervention] | None = None,
    text: str | None = None,
) -> Any:
    """Every head gets an ablation switch; `switches` adds your own, such as forced rules.

    >>> widget = explore(model, task, {"L1H3 to BOS": force.attention("L1H3", "BOS")})
    """
    try:
        import ipywidgets as widgets
    except ImportError:
        raise CircuitsError("The explorer needs ipywidgets: pip install '.[explorer]'.") from None
    if len(names := heads(model)) > _MAX_HEADS:
        raise CircuitsError(f"The explorer shows up to {_MAX_HEADS} heads, not {len(names)}.")
    reference, custom = task.sample(2000), dict(switches or {})
    typed = widgets.Text(reference[0].texts()[0] if text is None else text, description="Input")
    how = widgets.Dropdown(options=["mean", "zero"], description="Ablate to")
    ablated, own = (
        {n: widgets.Checkbox(description=n, indent=False, layout=_SWITCH) for n in group}
        for group in (names, custom)
    )
    shown = widgets.HTML()

    def refresh(change: object = None) -> None:
        chosen = [custom[name] for name, box in own.items() if box.value]
        if off := [name for name, box in ablated.items() if box.value]:
            chosen.append(ablate.zero(off) if how.value == "zero" else ablate.mean(off, reference))
        shown.value = view(model, task, typed.value, chosen)

    for control in (typed, how, *ablated.values(), *own.values()):
        control.observe(refresh, "value")
    refresh()
    rows = [[typed, how], list(ablated.values()), list(own.values())]
    return widgets.VBox([*(widgets.Box(row, layout={"flex_flow": "wrap"}) for row in rows), shown])


def view(model: Model, task: Task, text: str, interventions: Sequence[Intervention] = ()) -> str:
    """The answer, each part's contribution to it, and the attention patterns, as HTML."""
    templates = jinja2.Environment(loader=jinja2.PackageLoader("interp", ""), autoescape=True)
    page, chosen = templates.get_template("explorer.html"), list(interventions)
    try:
        data = task.parse(text)
        if data.tokens.shape[1] > _MAX_POSITIONS:
            raise CircuitsError(f"The explorer shows up to {_MAX_POSITIONS} positions.")
        out, patterns = run(model, data, chosen), attention.patterns(model, data, chosen)
    except CircuitsError as error:
        return page.render(error=error)
    try:
        split = decompose.logits(model, Data(data.tokens, vocab=data.vocab), chosen)
        best, second = out.logits.reshape(-1, out.logits.shape[-1])[-1].topk(2).indices.tolist()
        lead = split.values[0, :, best] - split.values[0, :, second]
        parts = dict(zip(split.parts, lead.tolist(), strict=True))
        about = f"Contribution to the lead of {split.axis[1][best]} over {split.axis[1][second]}"
    except CircuitsError as error:
        parts, about = {}, f"No contributions: {error}"
    answer, truth = task.decode_result(out)
    return page.render(
        answer=answer,
        truth=truth,
        edits=out.method["interventions"],
        about=about,
        parts=parts,
        reach=max(map(abs, parts.values()), default=0) or 1,
        patterns={name: table.frame for name, table in patterns.items()},
    )
