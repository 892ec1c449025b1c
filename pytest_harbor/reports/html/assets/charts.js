// A metric over the jobs, oldest first, with a line for each agent.

const PLOT = { width: 360, height: 170, left: 44, right: 12, top: 10, bottom: 24 };
const COLOURS = 6;

function svg(tag, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), children);
}

/** Each series is a list of `{at, low, high, label}`. A null `high` has no known end. */
function chart(title, series, jobs) {
  const ends = series.flat().flatMap(({ low, high }) => [low, high ?? low]);
  if (!ends.length) return el("div.card", el("h3", title), el("p.muted", "No job recorded this."));
  const [bottom, top] = [Math.min(0, ...ends), -roundDown(-Math.max(0, ...ends)) || 1];
  const [left, right] = [PLOT.left + 10, PLOT.width - PLOT.right];
  const x = (at) => left + (right - left) * (jobs.length > 1 ? at / (jobs.length - 1) : 0.5);
  const y = (value) => PLOT.top + ((PLOT.height - PLOT.top - PLOT.bottom) * (top - value)) / (top - bottom);
  const rules = [bottom, (bottom + top) / 2, top].map((value) => [
    svg("line", { class: "rule", x1: PLOT.left, x2: PLOT.width, y1: y(value), y2: y(value) }),
    svg("text", { x: PLOT.left - 6, y: y(value) + 4, "text-anchor": "end" }, figure(value)),
  ]);
  const dates = [[jobs[0], PLOT.left, "start"], [jobs.at(-1), PLOT.width, "end"]].map(([each, at, anchor]) =>
    svg("text", { x: at, y: PLOT.height - 4, "text-anchor": anchor }, moment(each.started_at)),
  );
  const lines = series.map((points, number) => {
    const known = points.filter(({ low, high }) => low === high);
    const marks = points.map(({ at, low, high, label }) =>
      svg(
        "g",
        { class: low === high ? "point" : "point range" },
        svg("title", label),
        svg("line", { x1: x(at), x2: x(at), y1: y(low), y2: y(high ?? low) }),
        svg("circle", { cx: x(at), cy: y(low), r: 3.5 }),
      ),
    );
    const path = known.map(({ at, low }) => `${x(at)},${y(low)}`).join(" ");
    return svg("g", { "data-series": number % COLOURS }, svg("polyline", { points: path }), marks);
  });
  const frame = { viewBox: `0 0 ${PLOT.width} ${PLOT.height}`, role: "img", "aria-label": title };
  return el("div.card", el("h3", title), svg("svg", frame, rules, dates, lines));
}

/** To one significant digit. */
function roundDown(value) {
  const unit = 10 ** Math.floor(Math.log10(Math.abs(value)));
  return Math.floor(value / unit) * unit;
}
