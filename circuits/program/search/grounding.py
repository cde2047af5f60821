"""Turn a fitted expression into a program: find each variable's site, and how its heads attend."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from circuits.model.sites import Site, heads, mlps
from circuits.program import forcing, interchange
from circuits.program.evidence import INTERCHANGE, PARTLY
from circuits.program.program import Program
from circuits.program.rewriting import substitute
from circuits.program.sample import Sample
from circuits.program.search import naming, sums
from circuits.program.search.alphabet import Alphabet
from circuits.program.search.clock import Clock
from circuits.program.search.pool import Pool
from circuits.program.search.selectors import token_weights
from circuits.program.syntax import Expr
from circuits.program.variables import EMBED, Attention, Variable, is_head

_GOOD, _SLACK = 0.95, 0.03


class Grounding:
    """Its experiments run on `trial`, with means from `reference`."""

    def __init__(
        self,
        trial: Sample,
        reference: Sample,
        needed: Sequence[str],
        alphabet: Alphabet,
        clock: Clock,
        seed: int,
    ) -> None:
        self.trial, self.reference, self.needed = trial, reference, needed
        self.alphabet, self.clock, self.seed = alphabet, clock, seed

    def program(self, answer: Expr, pool: Pool, otherwise: str | None) -> Program:
        kept = tuple(each for each in self.needed if not is_head(each))
        draft = Program(answer, otherwise, self.trial.values.ahead, kept)
        if self.trial.agreement(draft.evaluate(self.trial.values)) < PARTLY / 2:
            return naming.with_variables(draft, pool)  # No site would bear it out.
        draft = sums.by_head(draft, self.trial, self.reference, self.needed, self.clock, self.seed)
        program = naming.with_variables(draft, pool)
        offered = {
            each.name: pool.get(naming.bare(each)) for each in program.variables if not each.route
        }
        rules = {name: offer.attention for name, offer in offered.items() if offer}
        for name in self.clock.while_time(rules):
            program = self._located(program, name)
        program = self._with_mlps(program)
        stated = self._with_attention(program, rules)
        if (wider := self._with_helpers(program, rules)) == program or self._kept(stated) >= _GOOD:
            return stated
        return max(stated, self._with_attention(wider, rules), key=self._kept)

    def _with_helpers(self, program: Program, rules: dict[str, dict[str, Attention]]) -> Program:
        """Pruning drops heads that only repeat others' work, though the model leans on them too."""
        for name in self.clock.while_time(rules):
            sites, idle = _named(program, name).sites, forcing.unused(program, self.trial)
            layers = {Site.parse(each).layer for each in sites if each in rules[name]}
            more = [h for h in rules[name] if h in idle and Site.parse(h).layer in layers]
            if more and _picks(_named(program, name)):
                program = _changed(program, name, sites=tuple(sorted({*sites, *more})))
        return program

    def _kept(self, program: Program) -> float:
        return forcing.kept(program, self.trial, forcing.edits(program, self.trial, self.reference))

    def _score(self, program: Program, name: str) -> float:
        return interchange.score(program, self.trial, _named(program, name), self.seed).score or 0.0

    def _located(self, program: Program, name: str) -> Program:
        """Try the likely sites in turn, until a swap there does what the program says."""
        best, most = program, 0.0
        for sites in self.clock.while_time(dict.fromkeys(self._sites(program, name))):
            moved = _changed(program, name, sites=sites)
            if (score := self._score(moved, name)) > most + _SLACK:
                best, most = moved, score
            if most >= _GOOD:
                break
        return best

    def _sites(self, program: Program, name: str) -> Iterator[tuple[str, ...]]:
        variable, model = _named(program, name), self.trial.model
        if variable.sites == (EMBED,):
            return
        if variable.sites:
            if own := tuple(each for each in variable.sites if each in self.needed):
                yield own
            yield variable.sites
        reads = [s for e in variable.below()[:-1] if isinstance(e, Variable) for s in e.sites]
        first = 1 + max((Site.parse(s).layer for s in reads if s != EMBED), default=-1)
        for layer in range(first, model.cfg.n_layers):
            if own := tuple(each for each in heads(model, layer) if each in self.needed):
                yield own
                yield tuple(heads(model, layer))

    def _with_mlps(self, program: Program) -> Program:
        """A condition that a head counts was made before it: by an MLP, or as its value reads."""
        for name in [each.name for each in program.variables]:
            for condition in self.clock.while_time(naming.counted(_named(program, name))):
                readers = [each for each in _named(program, name).sites if is_head(each)]
                layer = Site.parse(readers[0]).layer if readers else 0
                earlier = [each for each in mlps(self.trial.model)[:layer] if each in self.needed]
                options = [(each,) for each in earlier] + [tuple(f"{h}.v" for h in readers)]
                for sites in options if layer else ():
                    new = Variable(naming.unused("condition", program), condition, sites)
                    moved = substitute(program, {condition: new})
                    if self._score(moved, new.name) >= INTERCHANGE:
                        program = moved
                        break
        return program

    def _with_attention(self, program: Program, rules: dict[str, dict[str, Attention]]) -> Program:
        """State how a variable's heads attend, if forcing that is as good as forcing its value."""
        done: set[str] = set()
        for name in self.clock.while_time(rules):
            sites, group = interchange.sharing(program, _named(program, name))
            stated = {
                each.name: [r for head, r in rules.get(each.name, {}).items() if head in each.sites]
                for each in group
            }
            if name in done or not all(stated.values()):
                continue
            done |= stated.keys()
            floor = None
            for weighted in (False, True):
                trial = program
                for each, its in stated.items():
                    its = [self._weighted(rule) for rule in its] if weighted else its
                    named = [v for v in _named(trial, each).below()[:-1] if isinstance(v, Variable)]
                    its = [substitute(rule, {naming.bare(v): v for v in named}) for rule in its]
                    trial = _changed(trial, each, attention=tuple(its))
                kept = self._forced(trial, sites)
                if kept < _GOOD and floor is None:
                    floor = max(0.5, self._forced(program, sites) - _SLACK)
                if kept >= min(_GOOD, floor or 1):
                    program = trial
                    break
                if all(_picks(each) for each in group):
                    break
        return program

    def _weighted(self, rule: Attention) -> Attention:
        return replace(rule, weights=token_weights(rule.head, rule.keys, self.trial, self.alphabet))

    def _forced(self, program: Program, sites: Sequence[str]) -> float:
        edits = forcing.edits(program, self.trial, self.reference, only=sites)
        return self.trial.agreement(self.trial.answer([e for its in edits.values() for e in its]))


def _picks(variable: Variable) -> bool:
    return getattr(naming.unguarded(variable.expr), "how", "") == "pick"


def _named(program: Program, name: str) -> Variable:
    return next(each for each in program.variables if each.name == name)


def _changed(program: Program, name: str, **changes: object) -> Program:
    old = _named(program, name)
    return substitute(program, {old: replace(old, **changes)})  # type: ignore[arg-type]
