"""Stock HookedTransformers. This is the only module that constructs one."""

import dataclasses
import math
import warnings
from dataclasses import dataclass
from importlib import metadata
from typing import Any, ClassVar, Literal

import torch

from circuits.errors import CircuitsError
from circuits.model import Model
from circuits.runtime.threads import ONE_AT_A_TIME
from models.architectures.base import since_version_2
from models.architectures.variations import ACTIVATIONS, SizedVariations

# Settings that leave the computed function alone.
_INCIDENTAL = frozenset(
    """default_prepend_bos device init_mode init_weights initializer_range model_name n_params seed
    tokenizer_name tokenizer_prepends_bos use_attn_in use_attn_result use_hook_mlp_in
    use_hook_tokens use_split_qkv_input""".split()  # noqa: SIM905
)
_NORMS_AFTER = "Olmo2ForCausalLM"


def construct(**options: Any) -> Model:
    """A model on the CPU with TransformerLens's options, whose weights are still to be set."""
    with ONE_AT_A_TIME, warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
        warnings.simplefilter("ignore", DeprecationWarning)
        config = configure(options)
        from transformer_lens import HookedTransformer

        return HookedTransformer(config, move_to_device=False).eval()


def configure(options: dict[str, Any]) -> Any:
    """TransformerLens's configuration, with its defaults filled in."""
    return config_class()(**options | {"device": "cpu", "init_weights": False})


def config_class() -> Any:
    """`HookedTransformerConfig`, or an error that says why it cannot be imported."""
    try:
        from transformer_lens import HookedTransformerConfig
    except ImportError as error:
        installed = [package.version for package in metadata.distributions(name="transformer-lens")]
        if installed and not installed[0].startswith("3."):
            raise CircuitsError(
                f"TransformerLens {installed[0]} is installed. `circuits` works with version 4, "
                "but `models` and `interp` need the HookedTransformer of transformer-lens>=3.9,<4."
            ) from None
        raise CircuitsError(
            f"TransformerLens cannot be imported: {error}. `pip check` may show which packages "
            "disagree."
        ) from error
    return HookedTransformerConfig


@dataclass(frozen=True)
class Transformer(SizedVariations):
    """By default attention-only, with no normalisation, and positions and biases frozen at zero.

    TransformerLens cannot omit positions or biases, hence the freezing.
    `RMS-after` is OLMo 2's wiring, x + norm(f(x)), with a negligible ε. Otherwise the norms come
    before each sublayer (`block_norms`) and before the unembedding (`final_norm`).
    """

    kind: ClassVar[str] = "transformer"

    normalization: Literal["LN", "RMS", "RMS-after"] | None = None
    positions: bool = False
    biases: bool = False
    dtype: Literal["float32", "float64"] = "float32"
    eps: float = since_version_2(1e-5)
    block_norms: bool = since_version_2(True)
    final_norm: bool = since_version_2(True)

    def __post_init__(self) -> None:
        self._check(self.eps)

    @property
    def needs_version_2(self) -> bool:
        return super().needs_version_2 or self.normalization == "RMS"

    @classmethod
    def of(cls, model: Model) -> "Transformer":
        """The description of an existing model. Raises if it would lose anything."""
        cfg, weights = model.cfg, dict(model.named_parameters())

        def used(*names: str) -> bool:
            return any(weights[name].requires_grad or weights[name].any() for name in names)

        def kept(norm: Any) -> bool:
            return not (kind and isinstance(norm, torch.nn.Identity))

        kind: Any = cfg.normalization_type if cfg.normalization_type in ("LN", "RMS") else None
        if kind == "RMS" and cfg.original_architecture == _NORMS_AFTER:
            kind = "RMS-after"
        usual_scale = not cfg.use_attn_scale or cfg.attn_scale == math.sqrt(cfg.d_head)
        found = cls(
            d_vocab=cfg.d_vocab,
            n_ctx=cfg.n_ctx,
            n_layers=cfg.n_layers,
            n_heads=cfg.n_heads,
            d_model=cfg.d_model,
            d_head=cfg.d_head,
            d_vocab_out=None if cfg.d_vocab_out == cfg.d_vocab else cfg.d_vocab_out,
            d_mlp=None if cfg.attn_only else cfg.d_mlp,
            normalization=kind,
            positions=used(*(name for name in weights if name.endswith("W_pos"))),
            biases=used(*(name for name in weights if ".b_" in name)),
            dtype="float64" if model.W_E.dtype == torch.float64 else "float32",
            eps=cfg.eps if kind in ("LN", "RMS") else cls.eps,
            block_norms=kept(model.blocks[0].ln1),
            final_norm=kept(getattr(model, "ln_final", None)),
            activation=cfg.act_fn if cfg.act_fn in ACTIVATIONS and not cfg.attn_only else "relu",
            causal=cfg.attention_dir == "causal",
            attn_scale=None if usual_scale else float(cfg.attn_scale),
            answer_at=getattr(model, "answer_at", None),
        )
        ours = configure(found._options())
        ours.act_fn = found.activation
        unused = {"act_fn", "d_mlp"} if cfg.attn_only else set()
        names = sorted({f.name for f in dataclasses.fields(ours)} - _INCIDENTAL - unused)
        if lost := [f"{n}={getattr(cfg, n)}" for n in names if getattr(cfg, n) != getattr(ours, n)]:
            raise CircuitsError(
                f"A checkpoint cannot store {', '.join(lost)}. "
                "Keep the model in the layout that it came in."
            )
        return found

    def _options(self) -> dict[str, Any]:
        after = self.normalization == "RMS-after"
        return dict(  # noqa: C408
            n_layers=self.n_layers,
            n_heads=self.n_heads,
            d_model=self.d_model,
            d_head=self.d_head,
            n_ctx=self.n_ctx,
            d_vocab=self.d_vocab,
            d_vocab_out=self.n_outputs,
            attn_only=self.d_mlp is None,
            d_mlp=self.d_mlp,
            attention_dir="causal" if self.causal else "bidirectional",
            attn_scale=self.attn_scale or -1.0,
            normalization_type="RMS" if after else self.normalization,
            original_architecture=_NORMS_AFTER if after else None,
            eps=1e-30 if after else self.eps,
            dtype=getattr(torch, self.dtype),
        )

    def build(self) -> Model:
        model = construct(**self._options())
        self._vary(model)
        with torch.no_grad():
            for name, weight in model.named_parameters():
                if not name.endswith(".w"):  # All but the gains of normalisations.
                    weight.zero_()
                if name.endswith("W_pos"):
                    weight.requires_grad_(self.positions)
                elif ".b_" in name:
                    weight.requires_grad_(self.biases)
        return model

    def _vary(self, model: Model) -> None:
        """What TransformerLens has no option for."""
        if self.answer_at is not None:
            model.answer_at = self.answer_at
        if self.d_mlp and self.activation != "relu":
            model.cfg.act_fn = self.activation
            for block in model.blocks:
                block.mlp.act_fn = ACTIVATIONS[self.activation]
        if self.normalization and not self.final_norm:
            model.ln_final = torch.nn.Identity()
        if self.normalization and not self.block_norms:
            for block in model.blocks:
                block.ln1, block.ln2 = torch.nn.Identity(), torch.nn.Identity()
        model.setup()  # It forgets the hooks of the norms that are gone.
        model.eval()

    def initialise(self, model: Model, generator: torch.Generator) -> None:
        bound = self.d_model**-0.5
        for name, weight in model.named_parameters():
            if weight.requires_grad and name.endswith(("W_E", "W_U", "W_pos")):
                weight.normal_(0, 0.02, generator=generator)
            elif weight.requires_grad and ".W_" in name:
                weight.uniform_(-bound, bound, generator=generator)
