"""What a real browser shows to be wrong with a page's layout."""

# Each fault as text: what is cut off by its box or the window, and labels that cover each other.
FAULTS = """() => {
  const faults = [], page = document.documentElement;
  const name = (node) => node.textContent.trim().slice(0, 40);
  if (page.scrollWidth > page.clientWidth) faults.push("the page is wider than the window");
  for (const node of document.querySelectorAll("figure, pre, p, td, th")) {
    if (node.scrollWidth > node.clientWidth + 1) faults.push(`cut off: ${name(node)}`);
  }
  for (const cell of document.querySelectorAll("td, th")) {
    for (const word of cell.firstChild?.data?.matchAll(/(?<!\\S)[\\w.]{2,20}(?!\\S)/g) ?? []) {
      const range = new Range();
      range.setStart(cell.firstChild, word.index);
      range.setEnd(cell.firstChild, word.index + word[0].length);
      if (range.getClientRects().length > 1) faults.push(`split: ${word[0]}`);
    }
  }
  // A label as the corners of its box, which may be turned.
  const corners = (node) => {
    const {x, y, width, height} = node.getBBox(), matrix = node.getScreenCTM(), slack = 2;
    const xs = [x + slack / 2, x + width - slack / 2], ys = [y + slack, y + height - slack];
    return [[0, 0], [1, 0], [1, 1], [0, 1]].map(
      ([i, j]) => new DOMPoint(xs[i], ys[j]).matrixTransform(matrix));
  };
  const apart = (a, b) => a.some((p, i) => {
    const q = a[(i + 1) % 4], side = (r) => (q.x - p.x) * (r.y - p.y) - (q.y - p.y) * (r.x - p.x);
    return b.every((r) => side(r) <= 0);
  });
  for (const plot of document.querySelectorAll(".js-plotly-plot")) {
    const frame = plot.querySelector("svg").getBoundingClientRect();
    const title = name(plot.querySelector(".gtitle") ?? plot);
    const labels = [...plot.querySelectorAll("text")].filter(
      (node) => name(node) && node.getBoundingClientRect().width && node.checkVisibility());
    const boxes = labels.map(corners);
    boxes.forEach((box, i) => {
      const inside = (p) =>
        p.x >= frame.left && p.x <= frame.right && p.y >= frame.top && p.y <= frame.bottom;
      if (!box.every(inside)) faults.push(`${title}: cut off: ${name(labels[i])}`);
      boxes.slice(0, i).forEach((other, j) => {
        if (!apart(box, other) && !apart(other, box)) {
          faults.push(`${title}: ${name(labels[i])} covers ${name(labels[j])}`);
        }
      });
    });
  }
  return faults;
}"""


def layout_faults(page, path, width):
    page.set_viewport_size({"width": width, "height": 900})
    page.goto(path.resolve().as_uri())
    page.wait_for_function(
        "[...document.querySelectorAll('.plotly-graph-div')].every((plot) => plot._fullLayout)"
    )
    resized = "[...document.querySelectorAll('.plotly-graph-div')].map(Plotly.Plots.resize)"
    page.evaluate(f"Promise.all({resized}).then(() => null)")
    return page.evaluate(FAULTS)
