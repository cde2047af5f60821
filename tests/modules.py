"""Plain PyTorch transformers, each written in another way.

`output_weights(layer, head)` is the part of a module's own weights through which that head writes.
"""

import math

import torch
import torch.nn.functional as F
from torch import nn

TOKENS, WIDTH, HEADS, CONTEXT = 11, 16, 4, 12
SIZE = WIDTH // HEADS


def columns(head):
    return slice(head * SIZE, (head + 1) * SIZE)


def sinusoids(length, width=WIDTH):
    angles = torch.arange(length)[:, None] / 10_000 ** (torch.arange(0, width, 2) / width)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)


def stirred(module, seed=0):
    """With weights far from their initial ones, so that gains and biases matter."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, weight in module.named_parameters():
            gain = weight.ndim == 1 and name.endswith(("weight", "gain"))
            weight.copy_(0.3 * torch.randn(weight.shape, generator=generator) + gain)
    return module


class Gpt(nn.Module):
    """As nanoGPT: one projection to q, k and v, tied embeddings, and (last logits, loss)."""

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.ln_1, self.ln_2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
            self.c_attn, self.c_proj = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
            self.mlp = nn.Sequential(
                nn.Linear(WIDTH, 24), nn.GELU(), nn.Linear(24, WIDTH), nn.Dropout(0.1)
            )
            self.register_buffer("bias", torch.ones(1, 1, CONTEXT, CONTEXT).tril())

        def forward(self, x):
            n, length, _ = x.shape
            q, k, v = (
                part.view(n, length, HEADS, SIZE).transpose(1, 2)
                for part in self.c_attn(self.ln_1(x)).split(WIDTH, dim=2)
            )
            scores = q @ k.transpose(-2, -1) * (1.0 / math.sqrt(SIZE))
            scores = scores.masked_fill(self.bias[:, :, :length, :length] == 0, -math.inf)
            mixed = F.dropout(scores.softmax(-1), 0.1, self.training) @ v
            x = x + self.c_proj(mixed.transpose(1, 2).contiguous().view(n, length, WIDTH))
            return x + self.mlp(self.ln_2(x))

    def __init__(self):
        super().__init__()
        self.wte, self.wpe = nn.Embedding(TOKENS, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.h, self.ln_f = nn.Sequential(self.Block(), self.Block()), nn.LayerNorm(WIDTH)
        self.lm_head = nn.Linear(WIDTH, TOKENS, bias=False)
        self.wte.weight = self.lm_head.weight

    def forward(self, ids, targets=None):
        assert ids.shape[1] <= CONTEXT
        x = self.ln_f(self.h(self.wte(ids) + self.wpe(torch.arange(ids.shape[1]))))
        return self.lm_head(x[:, [-1], :]), None

    def output_weights(self, layer, head):
        return self.h[layer].c_proj.weight[:, columns(head)]


class Encoder(nn.Module):
    """torch's post-norm encoder with positions first, as a classifier that reads position 0."""

    def __init__(self, causal=False, norm=None, **options):
        super().__init__()
        self.causal, self.embedding = causal, nn.Embedding(TOKENS, WIDTH)
        layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 24, **options)
        self.encoder = nn.TransformerEncoder(layer, 2, norm, enable_nested_tensor=False)
        self.classes = nn.Linear(WIDTH, 3)
        self.register_buffer("pe", sinusoids(CONTEXT)[:, None])

    def forward(self, tokens):
        x = self.embedding(tokens.T) * math.sqrt(WIDTH) + self.pe[: tokens.shape[1]]
        if not self.causal:
            return self.classes(self.encoder(x)[0])
        mask = nn.Transformer.generate_square_subsequent_mask(len(x))
        return self.classes(self.encoder(x, mask)).transpose(0, 1)

    def output_weights(self, layer, head):
        return self.encoder.layers[layer].self_attn.out_proj.weight[:, columns(head)]


class SeparateHeads(nn.Module):
    """A module for each head, which keeps its pattern and scales by the stream's width."""

    class Head(nn.Module):
        def __init__(self):
            super().__init__()
            # The names mislead on purpose.
            self.key, self.value, self.query = (nn.Linear(WIDTH, SIZE, bias=False) for _ in "qkv")

        def forward(self, x):
            scores = self.key(x) @ self.value(x).mT * WIDTH**-0.5
            scores.masked_fill_(torch.ones_like(scores).tril() == 0, -1e9)
            self.pattern = scores.softmax(-1)
            return self.pattern @ self.query(x)

    def __init__(self):
        super().__init__()
        self.tokens, self.places = nn.Embedding(TOKENS, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.heads = nn.ModuleList(self.Head() for _ in range(2 * HEADS))
        self.joins = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(2))
        self.out = nn.Linear(WIDTH, TOKENS)

    def forward(self, tokens):
        tokens = tokens[:, -CONTEXT:]
        x = self.tokens(tokens) + self.places.weight[: tokens.shape[1]]
        for layer, join in enumerate(self.joins):
            heads = self.heads[layer * HEADS : (layer + 1) * HEADS]
            x = join(torch.cat([head(x) for head in heads], -1)) + x
        return [head.pattern for head in self.heads], self.out(x), x

    def output_weights(self, layer, head):
        return self.joins[layer].weight[:, columns(head)]


class Einsums(nn.Module):
    """Bare parameters, keys before queries, no norms, and one length only."""

    def __init__(self):
        super().__init__()
        shapes = {"E": (WIDTH, TOKENS), "P": (CONTEXT, WIDTH), "U": (WIDTH, TOKENS)}
        shapes |= dict.fromkeys("QKV", (2, HEADS, 6, WIDTH)) | {"O": (2, HEADS, WIDTH, 6)}
        shapes |= {"up": (2, 20, WIDTH), "shift": (2, 20), "down": (2, WIDTH, 20)}
        self.w = nn.ParameterDict({name: torch.zeros(shape) for name, shape in shapes.items()})

    def forward(self, tokens):
        w = self.w
        x = torch.einsum("dbp->bpd", w["E"][:, tokens]) + w["P"]
        for i in range(2):
            k, q, v = (torch.einsum("ihd,bpd->biph", w[part][i], x) for part in "KQV")
            scores = torch.einsum("biph,biqh->biqp", k, q)
            scores = scores.tril() - 1e10 * (1 - torch.ones(CONTEXT, CONTEXT).tril())
            z = torch.einsum("biph,biqp->biqh", v, F.softmax(scores / 6**0.5, dim=-1))
            x = x + torch.einsum("idh,biqh->biqd", w["O"][i], z).sum(1)
            hidden = torch.einsum("md,bpd->bpm", w["up"][i], x) + w["shift"][i]
            x = x + torch.einsum("dm,bpm->bpd", w["down"][i], hidden.relu())
        return x @ w["U"]

    def output_weights(self, layer, head):
        return self.w["O"][layer, head]


class FusedByHead(nn.Module):
    """Each head's q, k and v lie together; torch's fused attention; a dict; sums in place."""

    class Rms(nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = nn.Parameter(torch.ones(WIDTH))

        def forward(self, x):
            scale = torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + 1e-6)
            return (x.float() * scale).type_as(x) * self.gain

    def __init__(self):
        super().__init__()
        self.table = nn.Linear(TOKENS, WIDTH, bias=False)
        self.norms = nn.ModuleList(self.Rms() for _ in range(5))
        self.a, self.b, self.c, self.d = (
            nn.ModuleList(nn.Linear(*sizes) for _ in range(2))
            for sizes in ((WIDTH, 3 * WIDTH), (WIDTH, WIDTH), (WIDTH, 8), (8, WIDTH))
        )
        self.out = nn.Linear(WIDTH, 5)

    def forward(self, tokens):
        n, length = tokens.shape
        x = self.table(F.one_hot(tokens, TOKENS).float()) + sinusoids(CONTEXT)[:length]
        for i in range(2):
            fused = self.a[i](self.norms[i](x)).view(n, length, HEADS, 3 * SIZE).transpose(1, 2)
            z = F.scaled_dot_product_attention(*fused.chunk(3, -1), scale=1.7 / (i + 1))
            x += self.b[i](z.transpose(1, 2).flatten(2))
            x += 0.5 * self.d[i](F.silu(self.c[i](self.norms[2 + i](x)), inplace=True))
        return {"stream": x, "logits": self.out(self.norms[4](x))}

    def output_weights(self, layer, head):
        return self.b[layer].weight[:, columns(head)]


class Multihead(nn.Module):
    """`nn.MultiheadAttention` alone, with no positions and no final norm; log-probabilities."""

    def __init__(self):
        super().__init__()
        self.embed, self.out = nn.Embedding(TOKENS, WIDTH), nn.Linear(WIDTH, TOKENS)
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH, eps=1e-3) for _ in range(2))
        self.layers = nn.ModuleList(
            nn.MultiheadAttention(WIDTH, HEADS, 0.2, batch_first=True) for _ in range(2)
        )

    def forward(self, tokens):
        x, future = self.embed(tokens), torch.ones(CONTEXT, CONTEXT).triu(1).bool()
        future = future[: x.shape[1], : x.shape[1]]
        for norm, layer in zip(self.norms, self.layers, strict=True):
            x = x + layer(norm(x), norm(x), norm(x), attn_mask=future)[0]
        return self.out(x).log_softmax(-1)

    def output_weights(self, layer, head):
        return self.layers[layer].out_proj.weight[:, columns(head)]


class FromScratch(nn.Module):
    """Post-norm with its own softmax, GELU and norm, whose last MLP sees the last position only."""

    def __init__(self):
        super().__init__()
        self.embed, self.places = nn.Embedding(TOKENS, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.q, self.k, self.v, self.o, self.up, self.down = (
            nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(2)) for _ in range(6)
        )
        self.gains, self.shifts = (nn.Parameter(torch.ones(4, WIDTH)) for _ in range(2))

    def norm(self, x, i):
        x = (x - x.mean(-1, keepdim=True)) / (x.var(-1, keepdim=True) + 1e-5).sqrt()
        return x * (1 + self.gains[i]) + self.shifts[i]

    def forward(self, tokens):
        x = self.embed(tokens) + self.places(torch.arange(tokens.shape[1]).expand_as(tokens))
        for i in range(2):
            q, k, v, z = self.q[i](x) / SIZE, self.k[i](x), self.v[i](x), torch.zeros_like(x)
            for part in map(columns, range(HEADS)):
                scores = torch.bmm(q[..., part], k[..., part].mT)
                weights = (scores - scores.amax(-1, keepdim=True)).exp()
                z[..., part] = torch.bmm(weights / weights.sum(-1, keepdim=True), v[..., part])
            x = self.norm(x + self.o[i](z), i)
            x = x[:, -1] if i else x
            h = self.up[i](x)
            h = 0.5 * h * (1 + torch.tanh(math.sqrt(2 / math.pi) * (h + 0.044715 * h**3)))
            x = self.norm(x + self.down[i](h), 2 + i)
        return x @ self.embed.weight.T * WIDTH**-0.5

    def output_weights(self, layer, head):
        return self.o[layer].weight[:, columns(head)]


class Odd(nn.Module):
    """A plain transformer of two layers, with a function put in at named places of the second."""

    def __init__(self, context=CONTEXT, **changes):
        super().__init__()
        self.changes = changes
        self.embed, self.places = nn.Embedding(TOKENS, WIDTH), nn.Embedding(context, WIDTH)
        self.qkv = nn.ModuleList(nn.Linear(WIDTH, 3 * WIDTH) for _ in range(2))
        self.o, self.up, self.down = (
            nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(2)) for _ in range(3)
        )
        self.out = nn.Linear(WIDTH, TOKENS)

    def forward(self, tokens):
        def at(place, x, usual=lambda x: x, layer=1):
            change = self.changes.get(place) if layer == 1 else None
            return change(x, tokens) if change else usual(x)

        n, length = tokens.shape
        x = at("embedding", self.embed(tokens) + self.places(torch.arange(length)))
        future = torch.ones(length, length).triu(1).bool()
        for i in range(2):
            normed = at("norm", x, lambda x: F.layer_norm(x, [WIDTH]), i)
            q, k, v = self.qkv[i](normed).view(n, length, 3, HEADS, SIZE).permute(2, 0, 3, 1, 4)
            scores = at("scores", at("q", q, layer=i) @ k.mT / 2, layer=i)
            pattern = at("pattern", scores.masked_fill(future, -math.inf), nn.Softmax(-1), i)
            written = self.o[i]((pattern @ v).transpose(1, 2).flatten(2))
            x = at("stream", at("skip", x, layer=i) + at("written", written, layer=i), layer=i)
            x = x + self.down[i](at("neurons", self.up[i](F.layer_norm(x, [WIDTH])), F.relu, i))
        return at("logits", self.out(x))
