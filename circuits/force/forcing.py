"""Interventions on attention patterns."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from circuits.data import Data
from circuits.engine.edits import visible
from circuits.errors import CircuitsError
from circuits.force.rule import Rule, Scene, as_rule
from circuits.intervention import Context, Intervention, Plan, Reader
from circuits.sites import Site, Sites, parse_head, parse_sites
from circuits.weights import attention_scale
from circuits.where import BY_TOKEN, At, Where, as_where


def attention(
    heads: Sites, rule: Rule | At, at: At = None, fallback: Rule | At = None
) -> Intervention:
    """From the queries `at`, the heads attend as `rule` says.

    Where the rule finds no visible key, `fallback` is used, and the run reports how often in
    `fallback_rates`. Without a fallback, that is an error.
    """
    return _Force(_patterns(heads), as_where(at), _optional(fallback), as_rule(rule))


def block(heads: Sites, keys: At, at: At = None, fallback: Rule | At = None) -> Intervention:
    """From the queries `at`, the heads cannot attend to `keys`; the rest is renormalised."""
    return _Block(_patterns(heads), as_where(at), _optional(fallback), as_where(keys))


def _patterns(heads: Sites) -> tuple[Site, ...]:
    return tuple(Site(*parse_head(head), "pattern") for head in parse_sites(heads))


def _optional(rule: Rule | At) -> Rule | None:
    return None if rule is None else as_rule(rule)


@dataclass(frozen=True, eq=False, repr=False)
class _OnAttention(Intervention):
    fallback: Rule | None

    @abstractmethod
    def weights(self, scene: Scene, context: Context, model: Any) -> Tensor: ...

    def needs(self, site: Site) -> tuple[Site, ...]:
        return ()

    def plans(self, data: Data, reader: Reader) -> list[Plan]:
        _check_size(self.fallback, data)

        def replace(natural: Tensor, context: Context) -> Tensor:
            scene = Scene(
                context.data, context.rows, natural, visible(reader.model.cfg, context.data)
            )
            weights = self.weights(scene, context, reader.model)
            empty = ~weights.ne(0).any(-1) & context.chosen
            context.fell_back(empty)
            if self.fallback and empty.any():
                weights = torch.where(empty[..., None], self.fallback.pattern(scene), weights)
                empty = ~weights.ne(0).any(-1) & context.chosen
            if empty.any():
                row, query = empty.nonzero()[0].tolist()
                text = (
                    repr(context.data[row].texts()[0]) if data.vocab else context.rows.start + row
                )
                raise CircuitsError(
                    f"[{self}] leaves position {query} of input {text} with no key to attend to; "
                    "a causal model cannot see the future. Narrow `at`, or give a fallback that "
                    "always applies, such as force.UNCHANGED."
                )
            return weights

        return [Plan(site, replace, needs=self.needs(site)) for site in self.sites]

    def _with_fallback(self, text: str) -> str:
        return f"{text}; fallback: {self.fallback}" if self.fallback else text


@dataclass(frozen=True, eq=False, repr=False)
class _Force(_OnAttention):
    rule: Rule

    @property
    def choices(self) -> tuple[tuple[str, Where | None], ...]:
        return self.rule.choices + (self.fallback.choices if self.fallback else ())

    @property
    def on_lattice(self) -> bool:
        return all(keys and keys.reads <= BY_TOKEN for _, keys in self.choices)

    @property
    def tied_to_rows(self) -> bool:
        return any(rule and rule.n_inputs for rule in (self.rule, self.fallback))

    @property
    def pointwise(self) -> bool:
        return True

    def plans(self, data: Data, reader: Reader) -> list[Plan]:
        _check_size(self.rule, data)
        return super().plans(data, reader)

    def weights(self, scene: Scene, context: Context, model: Any) -> Tensor:
        return self.rule.pattern(scene)

    def describe(self) -> str:
        return self._with_fallback(f"forced to {self.rule}")


@dataclass(frozen=True, eq=False, repr=False)
class _Block(_OnAttention):
    keys: Where

    overwrites = False

    def needs(self, site: Site) -> tuple[Site, ...]:
        return Site(site.layer, site.head, "q"), Site(site.layer, site.head, "k")

    def plans(self, data: Data, reader: Reader) -> list[Plan]:
        if not getattr(reader.model.cfg, "softmax", True):
            raise CircuitsError(
                "This model's attention does not sum to one, so cannot be renormalised."
            )
        if not self.keys.mask(data).any():
            raise CircuitsError(f"[{self}] never fired: no input has {self.keys}.")
        return super().plans(data, reader)

    def weights(self, scene: Scene, context: Context, model: Any) -> Tensor:
        allowed = scene.visible & ~scene.meeting(self.keys)
        kept = scene.natural * allowed
        total = kept.sum(-1, keepdim=True)
        faint = total < torch.finfo(total.dtype).tiny * 1e7
        # A saturated softmax has rounded the other keys to zero. Their scores still rank them,
        # provided that those scores are what made this pattern.
        q, k = (context.current[site] for site in self.needs(context.site))
        scores = q @ k.mT / attention_scale(model, context.site.layer)
        rebuilt = scores.masked_fill(~scene.visible, -torch.inf).softmax(-1)
        trusted = (rebuilt - scene.natural).abs().amax(-1, keepdim=True) < 1e-3
        recovered = scores.masked_fill(~allowed, -torch.inf).softmax(-1).nan_to_num() * trusted
        return torch.where(faint, recovered, kept / total)

    def describe(self) -> str:
        return self._with_fallback(f"blocked from {self.keys}")


def _check_size(rule: Rule | None, data: Data) -> None:
    if rule and rule.n_inputs not in (None, len(data)):
        raise CircuitsError(f"There are {len(data):,} inputs, but patterns for {rule.n_inputs:,}.")
