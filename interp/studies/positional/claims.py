"""The paper's claims.

Its errors are medians of ten runs of hours each, and vary by factors, so a measured error
agrees if it is within a factor of three.
"""

from collections.abc import Iterator

import pandas as pd

from circuits.claims import Claim, Expectation, Verdict, at_least
from interp.studies.positional.runs import BOTH, errors, method
from models import VARIANTS

SOURCE = "arXiv 2410.01686, computed from the authors' result files"
PAPER_SCALES = ("1", "2", "3", "5", "10")
PAPER = {
    "sum": ((1.7e-5, 3.9e-4, 0.0016, 0.0086, 0.058), (1.1e-5, 0.24, 1.87, 11.6, 87.6)),
    "min": ((1.3e-5, 2.2e-4, 0.0012, 0.0068, 0.043), (1.5e-6, 0.055, 0.39, 2.74, 19.7)),
    "median": ((6.1e-5, 3.7e-4, 9.4e-4, 0.0038, 0.023), (1.0e-4, 0.039, 0.48, 3.06, 22.0)),
    "subarray": ((1.8e-4, 0.0020, 0.0082, 0.040, 0.26), (1.2e-4, 0.36, 2.70, 24.9, 199)),
    "sort": ((1.2e-4, 0.0013, 0.0046, 0.024, 0.15), (9.1e-4, 0.44, 2.10, 11.0, 54.5)),
    "price-sum": ((None, None, 1.37, None, 16.6), (None, None, 9.83, None, 365)),
    "price-min": ((None, None, 0.35, None, 2.92), (None, None, 15.0, None, 108)),
}
_MISSING = "its models are not among those given."


def verdicts(runs: pd.DataFrame) -> Iterator[Verdict]:
    for name in PAPER:
        yield from _of_task(name, runs[runs["task"] == name])
    yield _of_variants(runs[runs["task"] == "sum"])


def _of_task(name: str, runs: pd.DataFrame) -> Iterator[Verdict]:
    published = [row[2] for row in PAPER[name]]

    def alike(measured: list[float]) -> bool:
        return all(1 / 3 <= m / p <= 3 for m, p in zip(measured, published, strict=True))

    stated = [
        ("mse", "MSE at scale 3, positional and standard", Expectation(published, "× 3", alike)),
        ("gap", "standard over positional MSE at scale 3", at_least(300)),
        ("least-gap", "the least such ratio at scales 2 to 10", at_least(100)),
    ][: 1 if name.startswith("price") else 3]
    claims = [Claim(f"{name}-{key}", f"{name}: {text}", it, SOURCE) for key, text, it in stated]
    if not set(BOTH) <= set(runs["variant"]):
        yield from (claim.not_applicable(_MISSING) for claim in claims)
        return
    runs = runs[runs["variant"].isin(BOTH)]
    mse = errors(runs)
    ratios = mse.loc["standard"] / mse.loc["positional"]
    values = [mse.loc[BOTH, "3"].tolist(), ratios["3"], ratios.iloc[1:].min()]
    for claim, value in zip(claims, values, strict=False):
        yield claim.check(value, method(runs), _note(runs))


def _note(runs: pd.DataFrame) -> str:
    """The baseline, or the spread over seeds."""
    if (baseline := runs.filter(like="mse_ignoring_query.3").stack().dropna()).size:
        return f"Ignoring the query gives {baseline.iloc[0]:.3g}"
    spreads = [
        f"{variant} {mse.min():.2g} to {mse.max():.2g}"
        for variant, mse in runs.groupby("variant")["mse.3"]
        if len(mse) > 1
    ]
    return f"Over the seeds, the MSE at scale 3 is: {'; '.join(spreads)}" if spreads else ""


def _of_variants(runs: pd.DataFrame) -> Verdict:
    statement = "sum: the best other variant's MSE over the positional one's, at scale 3"
    claim = Claim("variants", statement, at_least(100), SOURCE)
    if not set(VARIANTS) <= set(runs["variant"]):
        return claim.not_applicable(_MISSING)
    column = errors(runs)["3"]
    return claim.check(column.drop("positional").min() / column["positional"], method(runs))
