// Tasks by agents, with a cell for each trial.

const ROWS_AT_ONCE = 200;

function trialCell(trial, text = MARKS[trial.status]) {
  const score = trial.score == null ? "" : `, score ${figure(trial.score)}`;
  const label = `${trial.task}, ${trial.agent} #${trial.number}: ${trial.status}${score}`;
  const cell = el("button.cell", { "data-status": trial.status, "aria-label": label, title: label }, text);
  return on(cell, "click", () => openTrial(trial));
}

/** As in gates, a reward key hides a number of the same name. */
function valueOf(trial, key) {
  if (key === "") return trial.score;
  return [trial.rewards, trial.numbers].find((values) => Object.hasOwn(values, key))?.[key];
}

function cellText(trial, key) {
  const value = valueOf(trial, key);
  if (key !== "") return `${MARKS[trial.status]} ${value == null ? "?" : figure(value, key)}`;
  return value == null || value === Number(trial.status === "passed") ? undefined : figure(value);
}

function makeFilters(trials) {
  const keys = new Set(trials.flatMap((each) => Object.keys({ ...each.numbers, ...each.rewards })));
  const statuses = groupBy(trials, (trial) => trial.status);
  const outcomes = Object.keys(MARKS).filter((status) => statuses.has(status));
  const bound = (label) => el("input", { type: "number", step: "any", placeholder: label, "aria-label": label });
  return {
    name: el("input", { type: "search", placeholder: "Task or agent  ( / )", "aria-label": "Task or agent" }),
    outcome: select("Outcome", [
      ["", "All outcomes"],
      ["not passed", "Not passed"],
      ...outcomes.map((status) => [status, `${MARKS[status]} ${status} (${statuses.get(status).length})`]),
    ]),
    metric: select("Metric", [["", "score"], ...[...keys].map((key) => [key, nameOf(key)])]),
    least: bound("at least"),
    most: bound("at most"),
  };
}

function matches(trial, { name, outcome, metric, least, most }) {
  const value = valueOf(trial, metric) ?? NaN;
  return (
    `${trial.task} ${trial.agent}`.toLowerCase().includes(name.trim().toLowerCase()) &&
    (outcome === "not passed" ? trial.status !== "passed" : !outcome || trial.status === outcome) &&
    (least === "" || value >= Number(least)) &&
    (most === "" || value <= Number(most))
  );
}

/** The grid is one stop for Tab. The arrow keys move within it. */
function moveFocus(event) {
  const cell = event.target;
  const cellsOf = (parent) => [...(parent?.querySelectorAll(".cell") ?? [])];
  const row = cell.closest("tr");
  if (!row) return;
  const at = cellsOf(row).indexOf(cell);
  const nearest = (other) => cellsOf(other)[at] ?? cellsOf(other).pop();
  const next = {
    ArrowLeft: cellsOf(row)[at - 1],
    ArrowRight: cellsOf(row)[at + 1],
    ArrowUp: nearest(row.previousElementSibling),
    ArrowDown: nearest(row.nextElementSibling),
  }[event.key];
  if (!next) return;
  event.preventDefault();
  next.focus();
}

function gridView(trials) {
  const filters = makeFilters(trials);
  const agents = [...groupBy(trials, (trial) => trial.agent).keys()];
  const [holder, status] = [el("div.card.grid"), el("span.muted", { role: "status" })];
  let rowsShown = ROWS_AT_ONCE;

  function draw() {
    const chosen = Object.fromEntries(Object.entries(filters).map(([key, input]) => [key, input.value]));
    const kept = trials.filter((trial) => matches(trial, chosen));
    const tasks = [...groupBy(kept, (trial) => trial.task)].sort(([a], [b]) => (a < b ? -1 : 1));
    const cell = (trial) => fill(trialCell(trial, cellText(trial, chosen.metric)), [{ tabindex: -1 }]);
    const rows = tasks.slice(0, rowsShown).map(([task, its]) => [
      task,
      ...agents.map((agent) => its.filter((trial) => trial.agent === agent).map(cell)),
    ]);
    holder.replaceChildren(rows.length ? table(["task", ...agents], rows) : el("p.muted", "No trial matches."));
    holder.querySelector(".cell")?.setAttribute("tabindex", 0);
    if (tasks.length > rows.length) {
      holder.append(on(el("button", `Show more (${tasks.length - rows.length} tasks left)`), "click", showMore));
    }
    status.textContent = `${kept.length} of ${count(trials.length, "trial")}`;
  }

  function showMore() {
    const first = rowsShown;
    rowsShown *= 2;
    draw();
    holder.querySelectorAll("tbody tr")[first].querySelector(".cell").focus();
  }

  on(holder, "keydown", moveFocus);
  on(holder, "focusin", ({ target }) => {
    if (!target.matches(".cell")) return;
    holder.querySelector('.cell[tabindex="0"]').tabIndex = -1;
    target.tabIndex = 0;
  });
  on(document, "keydown", (event) => {
    if (event.key !== "/" || dialog.open || event.target.matches("input")) return;
    event.preventDefault();
    filters.name.focus();
  });
  draw();
  const controls = on(el("div.filters", Object.values(filters)), "input", draw);
  return el("section", el("div.heading", el("h2", "Trials"), status, controls), holder);
}
