"""Turn a fitted expression into a program: find each variable's site, and how its heads attend."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from circuits.language.attention import Keys
from circuits.language.edge import EMBED
from circuits.language.expr import Expr
from circuits.language.program import Program
from circuits.language.tree import substitute
from circuits.language.variables import Attends, Variable, is_head
from circuits.model.sites import Site, heads, mlps
from circuits.program import forcing, used, whole
from circuits.program.hypothesis import Hypothesis
from circuits.program.outcome import PARTLY, USED
from circuits.program.sample import Sample
from circuits.program.search import naming, routing, sums
from circuits.program.search.clock import Clock
from circuits.program.search.pool import Pool
from circuits.program.search.settings import SearchSettings
from circuits.program.search.tokens import weighted_keys
from circuits.rules.alphabet import Alphabet


class Grounding:
    """The experiments that place variables. They run on `trial`, with means from `reference`."""

    def __init__(
        self,
        trial: Sample,
        reference: Sample,
        needed: Sequence[str],
        alphabet: Alphabet,
        clock: Clock,
        seed: int,
        settings: SearchSettings,
    ) -> None:
        self.trial, self.reference, self.needed = trial, reference, needed
        self.alphabet, self.clock, self.seed, self.settings = alphabet, clock, seed, settings

    def program(self, answer: Expr, pool: Pool, otherwise: str | None) -> Program:
        kept = tuple(part for part in self.needed if not is_head(part))
        draft = Program(answer, otherwise, self.trial.values.ahead, kept)
        if self.trial.agreement(draft.evaluate(self.trial.values)) < PARTLY / 2:
            return naming.with_variables(draft, pool)  # No site would bear it out.
        draft = sums.by_head(
            draft, self.trial, self.reference, self.needed, self.clock, self.seed, self.settings
        )
        program = naming.with_variables(draft, pool)
        program = routing.completed(
            program, self._hypothesis, self.needed, self.clock, self.settings
        )
        offered = {v.name: pool.get(naming.bare(v)) for v in program.variables if not v.route}
        rules = {name: offer.attention for name, offer in offered.items() if offer}
        for name in self.clock.while_time(rules):
            program = self._located(program, name)
        program = self._with_mlps(program)
        stated = self._with_attention(program, rules)
        wider = self._with_helpers(program, rules)
        if wider == program or self._kept(stated) >= self.settings.good_site:
            return stated
        return max(stated, self._with_attention(wider, rules), key=self._kept)

    def _with_helpers(self, program: Program, rules: dict[str, dict[str, Attends]]) -> Program:
        """The program with the pruned heads that repeat a pick, since the model leans on them."""
        for name in self.clock.while_time(rules):
            sites, idle = _named(program, name).sites, self._hypothesis(program).unused
            layers = {Site.parse(site).layer for site in sites if site in rules[name]}
            more = [h for h in rules[name] if h in idle and Site.parse(h).layer in layers]
            if more and _picks(_named(program, name)):
                program = _changed(program, name, sites=tuple(sorted({*sites, *more})))
        return program

    def _hypothesis(self, program: Program) -> Hypothesis:
        return Hypothesis(program, self.trial, self.reference, self.seed)

    def _kept(self, program: Program) -> float:
        return whole.kept(self._hypothesis(program))

    def _score(self, program: Program, name: str) -> float:
        hypothesis = self._hypothesis(program)
        return used.setting(hypothesis, hypothesis.line(name)).score or 0.0

    def _located(self, program: Program, name: str) -> Program:
        """The program with a variable moved to the likely site whose swaps bear it out best."""
        best, most = program, 0.0
        for sites in self.clock.while_time(dict.fromkeys(self._sites(program, name))):
            moved = _changed(program, name, sites=sites)
            if (score := self._score(moved, name)) > most + self.settings.site_slack:
                best, most = moved, score
            if most >= self.settings.good_site:
                break
        return best

    def _sites(self, program: Program, name: str) -> Iterator[tuple[str, ...]]:
        variable, model = _named(program, name), self.trial.model
        if variable.sites == (EMBED,):
            return
        if variable.sites:
            if own := tuple(site for site in variable.sites if site in self.needed):
                yield own
            yield variable.sites
        reads = [s for e in variable.below()[:-1] if isinstance(e, Variable) for s in e.sites]
        first = 1 + max((Site.parse(s).layer for s in reads if s != EMBED), default=-1)
        for layer in range(first, model.cfg.n_layers):
            if own := tuple(head for head in heads(model, layer) if head in self.needed):
                yield own
                yield tuple(heads(model, layer))

    def _with_mlps(self, program: Program) -> Program:
        """The program with a site for each counted condition: an MLP, or its head's value."""
        for name in [variable.name for variable in program.variables]:
            for condition in self.clock.while_time(naming.counted(_named(program, name))):
                readers = [site for site in _named(program, name).sites if is_head(site)]
                layer = Site.parse(readers[0]).layer if readers else 0
                earlier = [mlp for mlp in mlps(self.trial.model)[:layer] if mlp in self.needed]
                options = [(mlp,) for mlp in earlier] + [tuple(f"{h}.v" for h in readers)]
                for sites in options if layer else ():
                    new = Variable(naming.unused("condition", program), condition, sites)
                    moved = substitute(program, {condition: new})
                    if self._score(moved, new.name) >= USED:
                        program = moved
                        break
        return program

    def _with_attention(self, program: Program, rules: dict[str, dict[str, Attends]]) -> Program:
        """State how a variable's heads attend, if forcing that is no worse than not saying."""
        good, slack = self.settings.good_site, self.settings.site_slack
        done: set[str] = set()
        for name in self.clock.while_time(rules):
            sites, group = _sharing(program, _named(program, name))
            stated = {
                v.name: [rule for head, rule in rules.get(v.name, {}).items() if head in v.sites]
                for v in group
            }
            if name in done or not all(stated.values()):
                continue
            done |= stated.keys()
            floor = None
            for weighted in (False, True):
                trial = program
                for member, attention in stated.items():
                    if weighted:
                        attention = [self._weighted(rule) for rule in attention]
                    below = _named(trial, member).below()[:-1]
                    named = {naming.bare(v): v for v in below if isinstance(v, Variable)}
                    attention = [substitute(rule, named) for rule in attention]
                    trial = _changed(trial, member, attention=tuple(attention))
                kept = self._forced(trial, sites)
                if kept < good and floor is None:
                    floor = max(self.settings.attention_keeps, self._forced(program, sites) - slack)
                if kept >= (good if floor is None else min(good, floor)):
                    program = trial
                    break
                if all(_picks(variable) for variable in group):
                    break
        return program

    def _weighted(self, claim: Attends) -> Attends:
        assert isinstance(claim.rule, Keys)
        return replace(claim, rule=weighted_keys(claim.head, claim.rule, self.trial, self.alphabet))

    def _forced(self, program: Program, sites: Sequence[str]) -> float:
        hypothesis = self._hypothesis(program)
        edits = [
            edit for head in filter(is_head, sites) for edit in forcing.attention(hypothesis, head)
        ]
        return self.trial.agreement(self.trial.answer(edits))


def _sharing(program: Program, variable: Variable) -> tuple[list[str], list[Variable]]:
    """The sites and variables that are joined to this variable by a site that they share."""
    sites, group = set(variable.sites), [variable]
    while joining := [v for v in program.variables if v not in group and sites & set(v.sites)]:
        sites, group = sites.union(*(v.sites for v in joining)), group + joining
    return sorted(sites), group


def _picks(variable: Variable) -> bool:
    return getattr(naming.unguarded(variable.expr), "how", "") == "pick"


def _named(program: Program, name: str) -> Variable:
    return next(variable for variable in program.variables if variable.name == name)


def _changed(program: Program, name: str, **changes: object) -> Program:
    old = _named(program, name)
    return substitute(program, {old: replace(old, **changes)})  # type: ignore[arg-type]
