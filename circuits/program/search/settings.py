"""The thresholds, prices and bounds of the decompiler's search."""

from dataclasses import dataclass, fields
from math import inf
from numbers import Integral, Real
from typing import Annotated, get_args

from circuits.errors import CircuitsError

# Each field's type gives its least and its greatest value.
Count = Annotated[int, 1, inf]
Share = Annotated[float | int, 0, 1]


@dataclass(frozen=True, kw_only=True)
class SearchSettings:
    """The numbers that steer `decompile`, by stage. The verdict's thresholds are not among them.

    Prices are in operations: the search prefers the program that has the fewest to read.
    The source says what each field means. The fields may change whenever the search does.

    >>> SearchSettings(pruning_keeps=0.9, attempts=2).attempts
    2
    """

    # Dividing the inputs. However few the tokens, 20 inputs are taken if there are so many.
    tested_share: Share = 0.3  # of the distinct inputs, held out from the search
    tested_tokens: Count = 20_000  # the most on which the program is tested
    fitted_tokens: Count = 30_000  # the most that the search sees
    trial_tokens: Count = 4000  # the most of those on which it edits the model

    # Pruning
    pruning_keeps: Share = 0.97  # of inputs must keep every answer for a part to be dropped
    position_loses: Share = 0.005  # of inputs, at most, for a kind of position to be dropped

    # Reading the parts. Shares are of an output's variance, beyond the token's and position's.
    least_variance: Share = 0.02  # that one more variable must explain
    variance_per_operation: Share = 0.015  # that one more operation must explain
    attention_credit: Share = 0.2  # for attending as the head does, among gathers of equal values
    pruned_weight: Share = 0.2  # of what is explained in a head that pruning dropped
    core_variables: Count = 8  # the most that account for one layer's heads
    wide_pool: Count = 12  # others of each layer, which a formula may use at a higher price
    notable_place: Share = 0.03  # of a head's attention, for one place's token to be offered too
    variables_read: Count = 10  # the latest, by the next layer's heads

    # The formula for the answers
    fitted_answers: Annotated[int, 512, inf] = 4000  # the most on which it is fitted
    match_per_operation: Share = 0.002  # of inputs, that each operation must put right
    good_formula: Share = 0.975  # its match less its length's price, for no other to be fitted

    # Placing the lines
    good_site: Share = 0.97  # a score, of swaps or of forcing, at which nothing else is tried
    site_slack: Share = 0.01  # of inputs, that a stronger claim may lose
    head_carries: Share = 0.2  # of a term of a sum, for a head to be among its sites
    heads_carry: Share = 0.5  # of the term, that those heads must carry between them
    good_routes: Share = 0.98  # of inputs keep their answers by routes that need no more edges
    added_edges: Count = 4  # the most that a head gets beyond those that carry its terms
    routed_terms: Count = 26  # the longest sum whose terms are given routes

    # Trying again
    attempts: Count = 4  # the most formulas that are placed and tested
    match_slack: Share = 0.02  # that a later attempt may lose, for the sake of faithfulness

    def __post_init__(self) -> None:
        for field in fields(self):
            kind, least, most = get_args(field.type)
            value, whole = getattr(self, field.name), kind is int
            is_number = isinstance(value, Integral if whole else Real) and type(value) is not bool
            if not (is_number and least <= value <= most and value != inf):
                wanted = "a whole number" if whole else "a finite number"
                span = f"from {least} up" if most == inf else f"from {least} to {most}"
                raise CircuitsError(f"{field.name} must be {wanted} {span}, not {value!r}.")
