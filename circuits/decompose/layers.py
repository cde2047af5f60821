"""The logit lens: what the model would answer from the stream at each depth."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import torch
from torch import Tensor

from circuits import metrics
from circuits.data import Inputs
from circuits.engine.result import Result
from circuits.engine.runs import Interventions, run
from circuits.errors import CircuitsError
from circuits.model import Adapter, Model
from circuits.model.affine import Affine
from circuits.model.checks import working
from circuits.model.sites import Site
from circuits.patch.paths import EMBED
from circuits.table import Table, Tabular


class Lens(Tabular, Mapping[str, Result]):
    """`lens["L0.resid_post"]` is a `Result`, so every metric applies. `table` has the usual ones.

    A middle layer was never trained to be unembedded, so a poor answer there need not mean that
    the stream lacks the right one.
    """

    def __init__(self, out: Result, unembed: Callable[[Tensor], Tensor]) -> None:
        self._out, self._unembed = replace(out, activations={}), unembed
        data, self._streams = out.data, dict[str, Tensor]()
        for name, stream in out.activations.items():
            kept = stream if data.per_position else stream[data.answer_positions]
            self._streams["embed" if name == str(EMBED) else name] = working(kept)

    def __getitem__(self, site: str) -> Result:
        if site not in self._streams:
            raise CircuitsError(f"The lens has no {site!r}; it has {', '.join(self._streams)}.")
        method = {**self._out.method, "unembedded from": site}
        return replace(self._out, logits=self._unembed(self._streams[site]), method=method)

    def __contains__(self, site: object) -> bool:
        return site in self._streams

    def __iter__(self) -> Iterator[str]:
        return iter(self._streams)

    def __len__(self) -> int:
        return len(self._streams)

    def measure(self, **named: Callable[[Result, Result], Tensor]) -> Table:
        """A row for each `metric(out, final)`, with its mean over the answers at each depth."""
        if not named:
            raise CircuitsError("Name a metric, as in lens.measure(KL=metrics.kl).")
        scored = self._out.data.scored

        def mean(values: Tensor) -> float:
            return float(
                (values[scored] if values.shape == scored.shape else values).double().mean()
            )

        values = [
            [mean(metric(out, self._out)) for metric in named.values()] for out in self.values()
        ]
        axes = ("metric", list(named)), ("stream", list(self))
        return Table.of("Logit lens", torch.tensor(values).T, *axes, self._out.method)

    @property
    def table(self) -> Table:
        """The KL from the final answer, how often that is already given, and the accuracy."""
        named = {"KL from the final": metrics.kl, "same answer": lambda a, b: ~a.changed(b)}
        if (data := self._out.data).answers is not None:
            named["accuracy"] = lambda out, _: data.target.right(out.logits, data.truth)
        return self.measure(**named)

    def _tables(self) -> list[Table]:
        return [replace(table := self.table, frame=table.frame.T)]


def lens(model: Model, data: Inputs, *interventions: Interventions) -> Lens:
    """Unembed the stream, through the final norm, after the embedding and after each layer.

    In a post-norm model, a layer's stream has been through that layer's norms, and no later ones.

    >>> seen = decompose.lens(model, data)
    >>> list(seen), seen["L1.resid_post"].accuracy
    (['embed', 'L0.resid_post', 'L1.resid_post'], 1.0)
    """
    adapter = Adapter(model)
    adapter.check_weights()
    unembed = adapter.weights.unembedding
    sites = [EMBED, *(Site(layer, None, "resid_post") for layer in range(adapter.cfg.n_layers))]
    # Copies, since the lens outlives this call and the model may be trained on.
    unembed = replace(unembed, out=Affine(unembed.out.weight.clone(), unembed.out.offset.clone()))
    return Lens(run(model, data, *interventions, read=sites), unembed)
