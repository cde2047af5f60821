"""What attention and MLPs have in common, and the weights of an MLP."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch

from circuits.model.affine import Affine
from circuits.model.norms import NO_NORM, Norm
from circuits.model.parts import Mlp
from models.adoption import probing
from models.adoption.probing import Port
from models.adoption.tape import Differs, Step
from models.architectures.variations import ACTIVATIONS

# Between a product and the activation, these only add its bias or rearrange it.
_BEFORE_ACTIVATION = frozenset(
    "add view _unsafe_view permute transpose t squeeze unsqueeze clone _to_copy".split()  # noqa: SIM905
)
_SAME_ACTIVATION = 1e-6


@dataclass(frozen=True)
class Branch:
    """The steps that leave the stream at `start`, and have joined it again at `end`."""

    start: Step
    end: Step

    @cached_property
    def steps(self) -> list[Step]:
        return self.end.lineage({self.start})[1:]

    @cached_property
    def products(self) -> list[Step]:
        return [step for step in self.steps if step.factors]

    @cached_property
    def pairings(self) -> list[Step]:
        """The products in which neither factor is a weight, as in attention."""
        return [p for p in self.products if all(isinstance(f, Step) for f in p.factors)]

    def follows(self, step: Step, earlier: Sequence[Step]) -> bool:
        """Whether a step is one of the earlier ones, or is computed from one."""
        return not set(earlier).isdisjoint(step.lineage({self.start}))

    @cached_property
    def reads(self) -> list[Port]:
        """The factors through which the stream first enters a product."""
        ports = [port for product in self.products for port in varying_factors(product)]
        return [port for port in ports if not self.follows(port.step, self.products)]

    def reading(self, site: str) -> tuple[Norm, Sequence[Port]]:
        """The norm through which the stream is read, if any, and the places that follow it."""
        stream, width = Port(self.start), self.start.shape[-1]
        every = probing.between([stream], self.reads)
        if probing.affine(every, width) is not None:
            return NO_NORM, [stream]
        if all(port.width == width for port in self.reads):
            seen = every(probing.trials(width)).unflatten(1, (-1, width))
            norm = probing.norm(lambda x: every(x)[:, :width], width, self.start.size)
            if norm is not None and probing.close(seen, seen[:, :1].expand_as(seen)):
                return norm, self.reads
        problem = "it reads the stream neither as it is, nor through one LayerNorm or RMSNorm."
        raise Differs(site, self.steps[0], problem)

    def writing(self, sources: Sequence[Port], site: str) -> Affine:
        """How these places are added to the stream."""
        stream = Port(self.start)
        width = stream.width + sum(port.heads * port.width for port in sources)
        whole = probing.affine(probing.between([stream, *sources], [Port(self.end)]), width)
        if whole is None:
            raise Differs(
                site, self.end, "what it adds to the stream is no linear map of its output."
            )
        kept, weight = whole.weight[: stream.width], whole.weight[stream.width :]
        identity = torch.eye(stream.width, dtype=kept.dtype)
        if kept.shape != identity.shape or not probing.close(kept, identity):
            raise Differs(site, self.end, "its output is not added to an unchanged stream.")
        return Affine(weight, whole.bias)


def varying_factors(product: Step) -> list[Port]:
    """Those that depend on the tokens, as vectors along the axis that is summed over."""
    return [
        Port.of_matrices(factor, transposed=bool(side))
        for side, factor in enumerate(product.factors)
        if isinstance(factor, Step)
    ]


def read_mlp(branch: Branch, layer: int) -> Mlp:
    site, products = f"L{layer}.mlp", branch.products
    plain = "an MLP is one linear map, an activation and another linear map"
    if len(products) < 2:
        raise Differs(site, products[0], f"{plain}, and this has a single product.")
    before, (neurons,) = (
        Port(_before_activation(branch, products[0])),
        varying_factors(products[-1]),
    )
    if len(products) > 2 or before.width != neurons.heads * neurons.width:
        raise Differs(site, products[-1], f"{plain}, and this is gated or deeper.")

    stream = Port(branch.start)
    norm, inputs = branch.reading(site)
    into = probing.affine(probing.between(inputs, [before], alike=True), stream.width)
    if into is None:
        problem = "what enters the activation is no linear map of the stream, normalised or not."
        raise Differs(site, products[0], problem)
    tried = probing.trials(before.width, 0.3)
    real = probing.between([before], [neurons])(tried)
    for activation in ACTIVATIONS.values():
        if torch.allclose(activation(tried), real, _SAME_ACTIVATION, _SAME_ACTIVATION):
            return Mlp(into, branch.writing([neurons], site), activation=activation, norm=norm)
    step = next(step for step in branch.steps if before.step in step.parents)
    raise Differs(f"L{layer}.neurons", step, f"the activation is none of {', '.join(ACTIVATIONS)}.")


def _before_activation(branch: Branch, step: Step) -> Step:
    while True:
        users = [user for user in branch.steps if step in user.parents]
        if len(users) != 1 or users[0].name not in _BEFORE_ACTIVATION or len(users[0].parents) > 1:
            return step
        step = users[0]
