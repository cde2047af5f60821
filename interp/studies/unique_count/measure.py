"""The experiments behind the claims. The post states few protocols; these come closest."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from circuits import (
    CircuitsError,
    Data,
    Result,
    Table,
    attention,
    decompose,
    force,
    partition,
    patch,
    run,
    where,
)
from circuits.claims import Verdict, show
from circuits.model import Model
from interp.report import figure, section
from interp.studies.study import StudyResult
from interp.studies.unique_count.claims import ANCHORS, CLAIMS, GROUPS, SECONDARY
from models import Task, UniqueCount

N = 20_000
_PLAIN = where.symbol(but=["b", "f"])


def measure(model: Model, task: Task, seed: int) -> StudyResult:
    experiments = _Experiments(model, task, seed)
    verdicts = [*experiments.any_counter()]
    reason = "these claims are about heads with the post's groups, which this model does not have."
    if task == UniqueCount() and experiments.groups == GROUPS:
        verdicts += [*experiments.b_and_f(), *experiments.anchors(), *experiments.cancellation()]
    found = {verdict.claim.id: verdict for verdict in verdicts}
    ordered = [
        found[k] if k in found else claim.not_applicable(reason) for k, claim in CLAIMS.items()
    ]
    return StudyResult(ordered, experiments.sections)


class _Experiments:
    def __init__(self, model: Model, task: Task, seed: int) -> None:
        self.model, self.task, self.seed = model, task, seed
        self.data = task.sample(N, seed)
        self.found = partition.discover(model, task, seed=seed)
        self.groups = {head: "".join(group) for head, group in self.found.groups.items()}
        self.sections = [section("The partition", figure("heatmap", self.found.shift))]

    @cached_property
    def uniform(self) -> Result:
        return attention.record(self.model, self.data)

    @cached_property
    def balanced(self) -> Result:
        return attention.record(self.model, self.task.sample(N, self.seed, "balanced"))

    def any_counter(self) -> Iterator[Verdict]:
        out = run(self.model, self.task.sample(N, self.seed, "balanced"))
        worst = float(out.by_answer().frame["accuracy"].min())
        yield CLAIMS["accuracy"].check(worst, out.method, "The worst count")
        yield CLAIMS["partition"].check(self.groups, self.found.shift.method)

        checked = partition.confirm(self.model, self.task, self.found.groups, N, self.seed + 1)
        frame, method = checked.ablation.frame, checked.ablation.method
        for state in ("present", "absent"):
            yield CLAIMS[f"ablate-{state}"].check(
                frame[f"group {state}"].tolist(), method, "By head"
            )
        drops = {
            head: (-row.iloc[1:].dropna()).tolist()
            for head, row in checked.by_size.frame.iterrows()
        }
        each = [drop / (i + 1) for its in drops.values() for i, drop in enumerate(its)]
        yield CLAIMS["ablate-drop"].check(
            each, method, f"Per symbol. The whole drops are {show(drops)}"
        )
        if self.groups:
            drawn = figure("lines", checked.by_size, y_title="change of the answer")
            self.sections.append(section("Ablation", drawn))
        try:
            yield self._additive()
        except CircuitsError as error:
            yield CLAIMS["additive"].not_applicable(str(error))

    def _additive(self) -> Verdict:
        """Errors are relative, like the other figures that are not shares."""
        if len(self.groups) < 2:
            raise CircuitsError("fewer than two heads have a group.")
        units, total = self._units(self.data), torch.zeros(N, dtype=torch.float64)
        for head, group in self.found.groups.items():
            rest = [s for s in self.task.vocab.symbols if s not in group]
            empty = self._units(self.task.sample(2000, self.seed + 1, symbols=rest))
            total += units[head][:, 0] - empty[head].mean()
        count = self._held(self.data, self.task.vocab.symbols)
        return CLAIMS["additive"].check(
            float(((total - count).abs() / count).mean()),
            self.data.method,
            "Mean relative error of the sum of the heads' direct contributions, in answer units, "
            f"each less its mean without its group. "
            f"The mean error is {(total - count).mean():+.2f} counts",
        )

    def b_and_f(self) -> Iterator[Verdict]:
        uniform, balanced, mass = self.uniform, self.balanced, attention.mass
        isolated = [
            min(mass(balanced, head, ["b", "BOS"], at="b") for head in ANCHORS),
            max(mass(balanced, head, "b", at=where.symbol(but="b")) for head in ANCHORS),
        ]
        yield CLAIMS["b-isolated"].check(isolated, balanced.method, "The worst head")
        to_self = sum(mass(uniform, head, "f", at="f") for head in ANCHORS) / len(ANCHORS)
        yield CLAIMS["f-self"].check(to_self, uniform.method)
        hidden = [mass(out, "L1H2", "f", at="ANS", given="f") for out in (uniform, balanced)]
        yield CLAIMS["f-hidden"].check(hidden[0], uniform.method, f"Balanced: {show(hidden[1])}")

        for symbol, head, other, out in (
            ("b", "L1H0", "BOS", balanced),
            ("f", "L1H1", "dgh", uniform),
        ):
            lacking = attention.record(self.model, out.data.without(symbol), of=head)
            shares = [
                mass(balanced, head, symbol, "ANS", symbol),
                mass(lacking, head, other, "ANS"),
            ]
            how = f"present: {balanced.data.describe()}; absent: {lacking.data.describe()}"
            yield CLAIMS[f"{symbol}-detected"].check(shares, how)

            originals, twins = patch.twins(self.task, self.data, symbol, self.seed)
            patched = run(self.model, twins, patch.activation(head, originals, at="ANS"))
            yield CLAIMS[f"{symbol}-shift"].check(
                patched.shift(run(self.model, twins)), patched.method
            )

    def anchors(self) -> Iterator[Verdict]:
        shares = [attention.mass(self.balanced, h, s, _PLAIN, given=s) for h, s in ANCHORS.items()]
        yield CLAIMS["anchors"].check(shares, self.balanced.method, "By head")
        for name, rule in (("force-last", force.last), ("force-first", force.first)):
            yield self._forced(name, {"L1H2": rule(_PLAIN)})
        units = self._units(self.data)["L1H2"][:, 0]
        push = self._by_count(units, self.data, "adgh")
        yield CLAIMS["anchor-shift"].check(
            [value - push[0] for value in push],
            self.data.method,
            "Direct contribution, in answer units",
        )

    def cancellation(self) -> Iterator[Verdict]:
        yield self._forced("secondary", {head: force.to(s) for head, s in SECONDARY.items()})
        query, key = run(self.model, self.data, read=["L1H3.q", "L1H3.k"]).activations.values()
        query, held = query[:, -1], self._held(self.data, "ceij")
        base = query[held == 0].mean(0)
        alone = [query[(held == 1) & self.data.holds(s).any(1)].mean(0) for s in "ceij"]
        cosines = [float(torch.cosine_similarity(each - base, base, dim=0)) for each in alone]
        note = "Cosine between the change that one of them makes and the mean query with none"
        yield CLAIMS["query-cancel"].check(cosines, self.data.method, note)

        scores = self._by_count((query * key[:, 0]).sum(-1), self.data, "ceij")
        yield CLAIMS["bos-score"].check(scores, self.data.method)
        shares = self._by_count(
            self.uniform.activations["L1H3.pattern"][:, -1, 0], self.data, "ceij"
        )
        yield CLAIMS["bos-share"].check(shares, self.data.method, "Attention from ANS to BOS")

        axes = ("", ["published", "measured"]), ("distinct symbols of c, e, i, j", list("01234"))
        both = [CLAIMS["bos-score"].expect.published, scores]
        compared = Table.of("L1H3's score to BOS", both, *axes, self.data.method)
        self.sections.append(
            section("Query cancellation", figure("lines", compared, y_title="q·k"))
        )

    def _forced(self, name: str, rules: Mapping[str, force.Rule]) -> Verdict:
        forced = [
            force.attention(head, rule, "ANS", force.UNCHANGED) for head, rule in rules.items()
        ]
        out = run(self.model, self.data, forced)
        return CLAIMS[name].check(out, note=f"Fallback rates: {show(dict(out.fallback_rates))}")

    def _units(self, data: Data) -> decompose.Split:
        return decompose.logits(self.model, data).in_answer_units()

    @staticmethod
    def _held(data: Data, group: Any) -> Tensor:
        return torch.stack([data.holds(symbol).any(1) for symbol in group]).sum(0)

    def _by_count(self, values: Tensor, data: Data, group: str) -> list[float]:
        held = self._held(data, group)
        return [float(values[held == count].mean()) for count in range(len(group) + 1)]
