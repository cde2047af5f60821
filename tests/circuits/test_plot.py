import json

import plotly.io

from circuits import Table, attention, plot
from tests.reference import close, forward


def test_attention_shows_the_whole_pattern_with_named_axes(counter):
    model, task = counter
    example, theme = task.parse("abcabcabca"), plotly.io.templates.default
    figure = plot.attention(attention.patterns(model, example, of="L1H2"))
    expected = forward(model, example.tokens)[1]["L1H2.pattern"][0]
    close(expected, figure.data[0].z, 1e-3)
    assert figure.data[0].x[:3] == ("0:BOS", "1:a", "2:b") and len(set(figure.data[0].x)) == 12
    assert (figure.layout.xaxis.title.text, figure.layout.yaxis.title.text) == ("key", "query")
    assert plotly.io.templates.default == theme


def test_labels_stay_text_and_tables_survive_json():
    table = Table.of("<i>", [[1, float("nan")]], ("r", ["<b>"]), ("c", ["x", "y"]), {"n": 3})
    again = Table.from_json(json.loads(json.dumps(table.to_json(), allow_nan=False)))
    assert again.frame.equals(table.frame) and again.method == {"n": 3}
    assert plot.heatmap(again).data[0].y == ("&lt;b&gt;",)
    assert "&lt;b&gt;" in table._repr_html_() and "<i>" not in table._repr_html_()


def test_an_imperfect_accuracy_is_not_rounded_to_one():
    assert Table.of("", [[0.9999]], ("", ["r"]), ("", ["c"]), {}).cells().iloc[0, 0] == "0.9999"
