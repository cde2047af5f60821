"""How a model of real numbers generalises to larger ones."""

from circuits import attention, metrics, run
from circuits.table import percent
from interp import scaling
from interp.explain.stage import Contribution, Experiment, Stage, on_numbers
from interp.report import figure, section, table
from models import Lists
from models.tasks.numeric import NumericTask

_RUNS = 26  # one in range, ten scales, and three at each of five scales for the cause


def generalisation(case: Experiment) -> Contribution:
    model, task, n = case.model, case.task, min(case.n, 2000)
    assert isinstance(task, NumericTask)
    out = run(model, task.sample(n, case.seed))
    found = scaling.errors({"model": model}, task, n=n, seed=case.seed)
    findings = [
        f"In its training range, the model's MSE is {metrics.mse(out):.2g}, its MAPE "
        f"{metrics.mape(out):.2g}%, and {percent(out.accuracy)} of inputs are answered closely "
        f"({out.data.describe()}).",
        f"Its MSE is {found['model', '3']:.2g} at scale 3; at 10, {found['model', '10']:.2g}.",
    ]
    chart = figure("lines", found, y_title="MSE", log_y=True)
    sections = [section("Error against scale", chart, table(found, brief=True))]
    if isinstance(task, Lists):
        why = scaling.cause(model, task, (1, 2, 3, 5, 10), n, case.seed)
        findings.append(
            f"At scale 3 its attention drifts by up to {why.drift.frame['3'].max():.2f}; forced to "
            f"the unscaled list's patterns, its MSE is {why.mse['forced', '3']:.2g}."
        )
        patterns = list(attention.patterns(model, out.data[0]).values())
        sections += [
            section(
                "Drift",
                figure("heatmap", why.drift),
                figure("lines", why.mse, y_title="MSE", log_y=True),
            ),
            section("Attention on an example", figure("attention", patterns)),
        ]
    results = {"accuracy": out.accuracy, "accuracy_method": out.method}
    return Contribution(results | {"mse": found.frame.loc["model"].to_dict()}, findings, sections)


GENERALISATION = Stage(
    generalisation, applies=on_numbers, passes=lambda case: _RUNS * min(case.n, 2000)
)
