"""What the search learns about the tokens beyond their `Alphabet`: kinds of query, and orders."""

from collections.abc import Sequence
from functools import reduce
from operator import and_

import torch

from circuits.language.attention import Keys, Weighted
from circuits.language.expr import TRUE, Expr, key
from circuits.language.functions import rank
from circuits.language.inputs import TOKEN
from circuits.language.interpreter import Cells
from circuits.language.tables import table
from circuits.program.sample import Sample
from circuits.rules.alphabet import FEW, LONGEST_ORDER, Alphabet, after
from circuits.rules.composing import fitted_weights


def alphabet_of(sample: Sample, agreement: float | int) -> Alphabet:
    """If the model's answers follow an unusual order of the symbols, that is their first size."""
    alphabet = Alphabet(sample.data)
    if alphabet.sizes and (order := _order_of_answers(sample, alphabet.order, agreement)):
        alphabet.sizes.insert(0, rank(TOKEN, order))
    return alphabet


def _order_of_answers(sample: Sample, usual: Sequence[str], agreement: float | int) -> list[str]:
    """An order in which each answer comes after its token, if the usual one is not that."""
    if len(usual) > LONGEST_ORDER:
        return []
    answers = sample.answers[sample.scored].long()  # First, since outputs get their codes here.
    size, ids = len(sample.codes.values), torch.tensor(sample.vocab.ids(usual))
    pairs = sample.data.tokens[sample.scored] * size + answers
    follows = pairs.bincount(minlength=size * size).view(size, size)[ids][:, ids].double()
    enough = agreement * float(follows.fill_diagonal_(0).sum())
    if max(follows.triu().sum(), follows.tril().sum()) >= enough:
        return []
    left, order = torch.ones(len(ids), dtype=torch.bool), []
    for _ in usual:  # Next comes what follows the others least.
        order.append(int(follows[left].sum(0).where(left, torch.inf).argmin()))
        left[order[-1]] = False
    return [usual[i] for i in order] if follows[order][:, order].triu().sum() >= enough else []


def query_kinds(alphabet: Alphabet) -> list[Expr]:
    """Each special token, and the symbols between separators, in a program's own terms."""
    marks, separators = [n for n in alphabet.special if n != alphabet.start], alphabet.separators
    kinds = []
    for index in range(len(separators) + 1):
        passed = [after(name) for name in separators[max(0, index - 1) : index]]
        ahead = [~after(name) for name in separators[index : index + 1]]
        others = [name for name in marks if name not in separators[index:]]
        plain = [~TOKEN.among(*others)] if others else []
        kinds.append(reduce(and_, passed + ahead + plain, TRUE))
    return kinds + [TOKEN.eq(name) for name in marks]


def weighted_keys(head: str, keys: Keys, sample: Sample, alphabet: Alphabet) -> Weighted:
    """The keys, with how much the head prefers each token; with few tokens, by the query's."""
    cells, names, values = Cells.of(sample.live(head)), sample.vocab.tokens, sample.values
    pattern, tokens = sample.read(f"{head}.pattern")[0][cells], sample.data.tokens
    paired = len(alphabet.symbols) <= FEW
    kinds = tokens[cells.rows] + (len(names) * tokens[cells][:, None] if paired else 0)
    chosen = keys.select(values, cells, values.visible(cells))
    weights = fitted_weights(pattern, chosen, kinds, int(kinds.max()) + 1)
    entries = {}
    for kind in weights.nonzero()[:, 0].tolist():
        at_query, at_key = (names[token] for token in divmod(kind, len(names)))
        entries[(at_query, at_key) if paired else (at_key,)] = float(f"{weights[kind]:.3g}")
    return Weighted(keys, table([TOKEN, key(TOKEN)] if paired else [key(TOKEN)], entries, 1e-9))
