"""The thresholds, prices and bounds of the decompiler's search."""

from dataclasses import dataclass, fields
from math import inf
from numbers import Integral, Real
from typing import Annotated, get_args

from circuits.errors import CircuitsError

# Each field's type gives its least and its greatest value.
Count = Annotated[int, 1, inf]
Share = Annotated[float | int, 0, 1]
Price = Annotated[float | int, 0, inf]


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
    fitted_tokens: Count = 40_000  # the most that the search sees
    trial_tokens: Count = 5000  # the most of those on which it edits the model

    # Pruning
    pruning_keeps: Share = 0.97  # of inputs must keep every answer for a part to be dropped

    # The variables that heads offer
    order_agreement: Share = 0.95  # of the answers must follow their tokens in an order of symbols
    notable_place: Share = 0.1  # of the attention, for one offset or position to be offered too
    sampled_queries: Count = 600  # of each kind, from which a head's attention is described
    fewest_queries: Count = 10  # for a kind of query to be described at all
    pick_share: Share = 0.95  # of queries must have one key, or one token, for a head to pick
    sharp_overlap: Share = 0.9  # with one key, from which a head is not also taken to count
    overlap_slack: Share = 0.2  # below the best overlap, for a set of keys to be counted over
    guessed_credit: Share = 0.5  # of the overlap, for a count whose keys or condition are guessed
    kinds_slack: Price = 1.0  # above its cheapest kind of query, for a head to pick at another
    names_passed_on: Count = 6  # variables that later layers may read
    truths_passed_on: Count = 24  # the same, for those that are true or false
    paired_counts: Count = 8  # the largest family of counts whose differences are offered

    # What a head's value encodes
    sampled_values: Count = 4000  # positions at which the value is read
    value_conditions: Count = 600  # the cheapest conditions are tried against it
    conditions_read: Count = 3  # the most that one value may encode
    value_variance: Share = 0.05  # of what the token leaves, that a condition must explain
    beyond_token_weight: Price = 2  # of explaining what the token leaves, against the whole value
    pair_starts: Count = 4  # the best conditions are each tried together with a second
    token_pair_starts: Count = 16  # and so are those on the token, among this many cheapest

    # Variables that no head was seen to offer
    largest_period: Count = 6  # of the position's remainders
    symbols_for_pairs: Count = 6  # the largest alphabet whose adjacent pairs are counted
    symbols_for_periods: Count = 3  # the largest that is counted at every second or third place

    # Surcharges on variables
    misfit_price: Price = 2  # times the share of a head's attention that its description misses
    pruned_head_price: Price = 1  # for coming from a head that pruning dropped
    count_price: Price = 0.25  # for a count, since `seen` reads better where both would do
    picked_truth_price: Price = 2.0  # for picking a condition, since a name reads better
    guard_price: Price = 1  # for a pick that is None at the queries where its head does not pick
    remainder_price: Price = 2.5  # for a remainder of the position
    position_price: Price = 5.0  # for the position itself
    unseen_price: Price = 4.0  # for a variable that no head was seen to offer

    # Conditions on variables
    thresholds: Count = 16  # values nearest zero that a number is compared with
    position_thresholds: Count = 4  # the most of those for the position, if lengths vary
    common_name: Share = 0.02  # of the positions must hold one of many names for it to be tried

    # What a line of the readout may return
    constants: Count = 32  # the commonest answers
    paired_variables: Count = 12  # the cheapest are tried in pairs, in arithmetic and in tables
    term_variance: Share = 0.001  # of the answers' variance, that a term of a sum must explain
    tables: Count = 3  # the best for their size
    table_entries: Count = 200  # the most for a table of one variable
    pair_table_entries: Count = 64  # the most for a table of two
    few_sets: Count = 6  # with more distinct sets as answers, each output gets its own condition

    # Fitting the readout
    shorter_share: Share = 0.75  # of the inputs, by length, on which it is first fitted
    fitted_answers: Annotated[int, 512, inf] = 20_000  # the most; the longest input must fit
    name_variables: Count = 24  # the most that it chooses from
    number_variables: Count = 60  # the same, for numbers
    truth_variables: Count = 80  # the same, for those that are true or false
    shortlist_factor: Count = 6  # times as many are considered for those places
    readout_conditions: Count = 2000  # the cheapest that a line may ask
    mended_per_operation: Share = 1e-4  # of the answers, and at least one, for it to be added
    defaults_tried: Count = 3  # from which lists are grown, besides a constant and a table
    lines: Count = 10  # the most before the default
    leaves_tried: Count = 4  # for each new line
    conditions_per_line: Count = 3  # the most that it joins with `and`
    beam_width: Count = 6  # of the search for those conditions
    rewordings: Count = 200  # equally good conditions, tried in the place of each
    good_match: Share = 0.995  # at which no further readout is fitted
    match_per_operation: Share = 0.001  # that a longer readout must gain to be preferred

    # Finding each variable's site
    good_site: Share = 0.95  # a score, of swaps or of forcing, at which nothing else is tried
    site_slack: Share = 0.03  # scores that are this close count as equal
    attention_keeps: Share = 0.5  # of inputs, at least, under forcing, for attention to be stated
    head_carries: Share = 0.2  # of a term of a sum, for a head to be among its sites
    heads_carry: Share = 0.5  # of the term, that those heads must carry between them
    good_routes: Share = 0.98  # of inputs keep their answers by routes that need no more edges
    added_edges: Count = 4  # the most that a head gets beyond those that carry its terms
    routed_terms: Count = 26  # the longest sum whose terms are given routes

    # Trying again
    attempts: Count = 4  # the most programs that are proposed
    match_slack: Share = 0.02  # that a later attempt may lose, for the sake of faithfulness
    longest_program: Count = 3700  # characters, which leaves room for a heading in 4,000

    def __post_init__(self) -> None:
        for field in fields(self):
            kind, least, most = get_args(field.type)
            value, whole = getattr(self, field.name), kind is int
            is_number = isinstance(value, Integral if whole else Real) and type(value) is not bool
            if not (is_number and least <= value <= most and value != inf):
                wanted = "a whole number" if whole else "a finite number"
                span = f"from {least} up" if most == inf else f"from {least} to {most}"
                raise CircuitsError(f"{field.name} must be {wanted} {span}, not {value!r}.")
