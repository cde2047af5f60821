"""A model as the rest of the library sees it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial

import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.functional import pad

from circuits.data import Data, Inputs, as_data
from circuits.data.rows import Index
from circuits.data.vocab import Vocab
from circuits.errors import CircuitsError
from circuits.model.answering import only_position, read_at
from circuits.model.backend import Backend, Model, Visitors
from circuits.model.checks import all_finite
from circuits.model.memory import Memory, recall
from circuits.model.padding import encoder_mask, like_lengths, recognise
from circuits.model.probes import ActivationTrace, Survey, mid_reaches_stream, survey
from circuits.model.scoring import Scorer, checked_scorer
from circuits.model.stored import setting
from circuits.model.weights import Weights

# With these, a position's result depends on how many columns the batch has.
_COUNTS_COLUMNS = ("use_dynamic_ntk_rope", "use_logn_attn")


class Adapter(Backend):
    """Runs a model on padded inputs, and knows its true mask and its checked `weights`.

    Make one for each call: it remembers what it has measured, and the model may change.
    """

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.weights = Weights(self)
        self._surveys: dict[int, list[Survey | None]] = {}
        self._scorers: dict[int, Scorer] = {}
        self._mids: dict[int, bool] = {}

    def check_weights(self) -> None:
        # TransformerLens turns NaN attention into zeros, so the logits alone would not show this.
        for name, weight in self.model.named_parameters():
            if not all_finite(weight):
                raise CircuitsError(f"The model's {name} holds NaN or infinite values.")

    def prepare(self, inputs: Inputs) -> Data:
        """The inputs with their padding and answers placed; an error if they do not fit."""
        data, cfg = as_data(inputs), self.cfg
        if self.real_inputs != data.tokens.is_floating_point():
            takes = "real numbers" if self.real_inputs else "integer ids"
            raise CircuitsError(f"This model takes {takes}, not {data.tokens.dtype}.")
        data = recognise(self, data)
        if data.mask is None and data.padded and not self.causal:
            data = replace(data, mask=encoder_mask(self, data))
        low, high = (int(end) for end in torch.aminmax(data.tokens))
        if not self.real_inputs and (low < 0 or high >= cfg.d_vocab):
            if data.padded and data.tokens[~data.unpadded].any():  # Any number may mark padding.
                return self.prepare(replace(data, tokens=data.tokens * data.unpadded))
            raise CircuitsError(
                f"Token id {low if low < 0 else high} is outside the model's vocabulary "
                f"(0 to {cfg.d_vocab - 1})."
            )
        if data.longest > cfg.n_ctx:
            raise CircuitsError(
                f"The inputs have {data.longest} positions; the model takes {cfg.n_ctx}."
            )
        position = only_position(self.model)
        return data if position is None else read_at(position, data)

    def named(self, inputs: Inputs) -> Data:
        """Like `prepare`; and tokens that have no names are called by their ids."""
        data = self.prepare(inputs)
        if data.vocab is not None or self.real_inputs:
            return data
        return replace(data, vocab=Vocab.numbered(self.cfg.d_vocab, self.n_outputs))

    def attention(self, layer: int, length: int) -> Survey:
        """How the layer attends on inputs of this length."""
        if (seen := self._survey(length)[layer]) is None:
            raise CircuitsError(
                f"The hook blocks.{layer}.attn.hook_pattern never fired: this model's forward "
                "pass does not use it."
            )
        return seen

    def _survey(self, length: int) -> list[Survey | None]:
        if length not in self._surveys:
            if isinstance(self.memory, str):
                self._surveys[length] = survey(self, length)
            else:
                self._surveys[length] = self.memory.surveys.get(length) or survey(self, length)
                self.memory.keep(length, self._surveys[length])
        return self._surveys[length]

    @cached_property
    def memory(self) -> Memory | str:
        """What earlier calls have measured and is still true; or why nothing can be kept."""
        return recall(self)

    def mid_reaches_stream(self, layer: int) -> bool:
        """Whether an edit of `resid_mid` stays in the stream. On a bridge only the MLP sees it."""
        if layer not in self._mids:
            self._mids[layer] = self.is_hooked_transformer or mid_reaches_stream(self, layer)
        return self._mids[layer]

    def visible(self, layer: int, data: Data, length: int) -> Bool[Tensor, "batch pos pos"]:
        """Which keys each query can attend to. `length` is that of the run's longest input."""
        mask, real = self.attention(layer, length).mask.to(data.tokens.device), data.unpadded
        if not data.padded:
            width = real.shape[1]
            return mask[:width, :width].expand(len(data), -1, -1)
        places = data.positions.clamp(0, length - 1)
        return mask[places[:, :, None], places[:, None, :]] & real[:, :, None] & real[:, None, :]

    @cached_property
    def _stirred(self) -> ActivationTrace:
        return ActivationTrace(self, stir=True)

    def scorer(self, layer: int, length: int = 1) -> Scorer:
        """How the layer turns queries and keys into attention, on inputs up to this length."""
        short = self.example_length
        if layer not in self._scorers:
            seen = self._survey(short)[layer]
            self._scorers[layer] = checked_scorer(self, layer, self._stirred, seen)
        scorer = self._scorers[layer]
        if scorer.rotation is None or length == short:
            return scorer
        return replace(scorer, rotation=self.attention(layer, length).rotation)

    def clipped(self, values: Float[Tensor, "*any"]) -> Float[Tensor, "*any"]:
        """A head's values as its pattern mixes them."""
        clip = setting(self.cfg, "clip_qkv")
        return values if clip is None else values.clamp(-clip, clip)

    def rotates_alike(self, layer: int, data: Data) -> bool:
        """Whether the rotary tables of the longest input also serve the shortest."""
        shortest = int(data.lengths.min())
        long = self.scorer(layer, data.longest).rotation
        if long is None or shortest == data.longest:
            return True
        short = self.scorer(layer, shortest).rotation or long
        return all(a[:shortest].allclose(b[:shortest]) for a, b in zip(short, long, strict=True))

    def masks_padding(self, data: Data) -> bool:
        """Whether inputs of different lengths can share a pass, each as if it were alone."""
        if not data.padded:
            return True
        if data.tokens.shape[1] > self.cfg.n_ctx:
            return False
        if any(getattr(self.cfg, name, False) for name in _COUNTS_COLUMNS):
            return False
        if data.first.any() and not self.is_hooked_transformer:
            return False
        return self.causal

    @cached_property
    def causal(self) -> bool:
        """Whether no query of any layer can attend to a later position."""
        layers = self._survey(self.example_length)
        return all(layer and not layer.mask.triu(1).any() for layer in layers)

    def batches(
        self, data: Data, size: int, by_length: bool = False
    ) -> Iterator[tuple[Index, slice | None]]:
        """Rows for one pass each. Where padding cannot be masked, it is cut off: the rows then
        have one length, and come with the columns that they fill. `by_length` allows rows of
        like length to go together elsewhere too, so that less padding is computed.
        """
        if self.masks_padding(data):
            if groups := self._sorted(data, size) if by_length else None:
                lengths = data.lengths.cpu()
                for rows in groups:
                    yield rows, slice(0, int(lengths[rows[-1]]))
                return
            for start in range(0, len(data), size):
                yield slice(start, min(start + size, len(data))), None
            return
        spans, groups = torch.stack([data.first, data.last], 1).unique(dim=0, return_inverse=True)
        for group, (first, last) in enumerate(spans.tolist()):
            for rows in (groups == group).nonzero()[:, 0].cpu().split(size):
                yield rows, slice(first, last + 1)

    def _sorted(self, data: Data, size: int) -> list[Tensor] | None:
        # The caller's hooks expect the rows as they were given.
        if data.first.any() or any(point.fwd_hooks for point in self.hook_dict.values()):
            return None
        return like_lengths(data, size)

    def forward(
        self, batch: Data, hooks: Visitors, columns: slice | None = None
    ) -> Float[Tensor, "batch pos output"]:
        """One of the `batches`. The hooks and the logits always have the padded width."""
        if columns is None:
            return self.call(batch.tokens, hooks, batch.unpadded if batch.first.any() else None)
        margins = columns.start, batch.tokens.shape[1] - columns.stop

        def padded(name: str, visit: Callable[[Tensor], Tensor | None], x: Tensor) -> Tensor | None:
            square = name.endswith("hook_pattern")
            new = visit(pad(x, margins * 2 if square else (0, 0) * (x.ndim - 2) + margins))
            if new is None:
                return None
            return (new[..., columns, columns] if square else new[:, columns]).contiguous()

        widened = {name: partial(padded, name, visit) for name, visit in hooks.items()}
        return pad(self.call(batch.tokens[:, columns], widened), (0, 0, *margins))

    def logits(self, data: Data) -> Float[Tensor, "n pos output"]:
        """The unedited logits of all the inputs at once, with their gradients."""
        passes = list(self.batches(data, len(data)))
        logits = torch.cat([self.forward(data[rows], {}, columns) for rows, columns in passes])
        order = torch.cat([torch.arange(len(data))[rows] for rows, _ in passes])
        return logits[order.argsort()] if len(passes) > 1 else logits

    def readout(self) -> tuple[str, Callable[[Tensor], Tensor]] | None:
        """A part of the last layer that follows its attention with nothing nonlinear between,
        and the function from there to the logits; or None if there is no such shortcut.
        """
        if (own := self.part("readout")) is not None:
            return "resid_mid", lambda stream: own(stream.to(self.device)).detach().cpu()
        if self.has_mlps:
            return None
        try:
            last = self.cfg.n_layers - 1
            linear = not (
                self.weights.writer(last).attn_norm.scales or self.weights.junctions(last)
            )
            return ("resid_post", self.weights.unembedding) if linear else None
        except CircuitsError:
            return None
