"""What the model does, before any intervention: its accuracy, and its attention on examples."""

from circuits import attention, run
from circuits.table import number
from interp.explain.stage import Case, Part
from interp.report import figure, section

_LONGEST_EXAMPLE = 32


def accuracy(case: Case) -> Part:
    data = case.task.sample(case.n, case.seed, case.task.training_distribution)
    out = run(case.model, data)
    low, high = (number(100 * end, 2) for end in out.interval)
    finding = (
        f"The model answers {int(out.correct.sum()):,} of {len(out.correct):,} correctly "
        f"({data.describe()}; 95% interval {low}% to {high}%)."
    )
    chart = figure("bars", out.by_answer(), columns=["accuracy"], y_title="accuracy")
    results = {
        "accuracy": out.accuracy,
        "accuracy_method": {**out.method, "interval": out.interval},
    }
    return Part(results, [finding], [section("Accuracy by answer", chart)])


def examples(case: Case) -> Part:
    if case.task.n_positions > _LONGEST_EXAMPLE:
        return Part()
    data, charts = case.task.sample(2, case.seed), []
    for row, text in enumerate(data.texts()):
        patterns = list(attention.patterns(case.model, data[row]).values())
        charts.append(figure("attention", patterns, title=f"Attention on {text}"))
    intro = "Each row of a panel is a query position, and shows the keys that it attends to."
    return Part(sections=[section("Attention on examples", intro, *charts)])
