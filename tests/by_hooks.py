"""Hand-written hooks on one unpadded input at a time. Uses nothing of `circuits`."""

import copy
import re
from dataclasses import dataclass

import torch


@dataclass
class Row:
    """One input, and its answers by position."""

    tokens: list[int]
    answers: dict[int, int]


def locate(site):
    """The hook of a site such as `L0H1.q`, and the index of its share of one input's activation."""
    layer, head, part = re.fullmatch(r"L(\d+)(?:H(\d+))?\.?(\w*)", site).groups()
    if head is None:
        return f"blocks.{layer}.hook_{part}{'_out' if part in ('attn', 'mlp') else ''}", (0,)
    index = (0, int(head)) if part == "pattern" else (0, slice(None), int(head))
    return f"blocks.{layer}.attn.hook_{part or 'z'}", index


def read(cache, site):
    name, index = locate(site)
    return cache[name][index]


def editing(site, change):
    """A hook that replaces a site's activation `x`, which is [pos, …], by `change(x)`."""
    name, index = locate(site)

    def edit(activation, hook):
        activation = activation.clone()
        activation[index] = change(activation[index].clone())
        return activation

    return name, edit


def setting(site, by_position):
    def change(x):
        for position, value in by_position.items():
            x[position] = value
        return x

    return editing(site, change)


def constant(name, value):
    return name, lambda activation, hook: value.clone()


class Reference:
    """Copies of a model in which each head has its own key, value and input."""

    def __init__(self, model):
        self.model = _with_own_inputs(model)
        self.uncapped = copy.deepcopy(self.model)
        for cfg in _configurations(self.uncapped):
            cfg.attn_scores_soft_cap = cfg.output_logits_soft_cap = -1.0
        self._clean = {}

    def run(self, row, hooks=(), capped=True):
        """Every activation by its hook's name, after the edits, and the `logits`, [pos, output]."""
        model = self.model if capped else self.uncapped
        with torch.no_grad(), model.hooks(fwd_hooks=list(hooks)):
            logits, cache = model.run_with_cache(
                torch.tensor([row.tokens]), return_cache_object=False
            )
        return cache | {"logits": logits[0]}

    def logits(self, row, hooks):
        with torch.no_grad():
            return self.model.run_with_hooks(torch.tensor([row.tokens]), fwd_hooks=hooks)[0]

    def clean(self, row):
        key = tuple(row.tokens)
        if key not in self._clean:
            self._clean[key] = self.run(row)
        return self._clean[key]

    def path(self, row, twin, sender, receiver, positions):
        """Logits when the receiver alone reads the stream with the sender's output from `twin`."""
        theirs, written = read(self.clean(twin), sender), f"{sender.split('H')[0]}.attn"
        patched = self.run(row, [editing(sender, lambda z: theirs)])
        change = read(patched, written) - read(self.clean(row), written)
        layer, head, part = re.fullmatch(r"L(\d+)H(\d+)\.(\w)", receiver).groups()

        def add(stream, hook):
            stream = stream.clone()
            stream[0, positions, int(head)] += change[positions]
            return stream

        return self.logits(row, [(f"blocks.{layer}.hook_{part}_input", add)])

    def direct(self, row, hooks=(), also_held=()):
        """A run without caps, in which every writer's output and every norm's scale is held.

        What `hooks` then change is their direct effect, which is linear.
        """
        endings = ("hook_z", "hook_mlp_out", "hook_scale", *also_held)
        held = [constant(name, x) for name, x in self.clean(row).items() if name.endswith(endings)]
        return self.run(row, [*held, *hooks], capped=False)


def _configurations(model):
    return [module.cfg for module in model.modules() if hasattr(module, "cfg")]


def _with_own_inputs(original):
    model = copy.deepcopy(original).eval()
    groups = model.cfg.n_key_value_heads or model.cfg.n_heads
    for cfg in _configurations(model):
        cfg.use_split_qkv_input, cfg.use_attn_in = True, False
        cfg.ungroup_grouped_query_attention = True
    for block in model.blocks:
        # ALiBi's table is kept from the longest input so far, and then sliced at the wrong rows.
        block.attn.register_forward_pre_hook(lambda attn, _: setattr(attn, "alibi", None))
        norm = block.attn.k_norm
        if norm is not None and not model.cfg.use_qk_norm:  # It spans all the heads' keys.
            by_group = norm.w.data.view(groups, -1)
            norm.w.data = by_group.repeat_interleave(model.cfg.n_heads // groups, 0).flatten()
    return model
