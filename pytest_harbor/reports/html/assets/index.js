// The viewer's first page.

const index = data("index");
const startOf = (job) => new Date(job.started_at ?? 0);
const jobs = index.jobs.sort((a, b) => startOf(a) - startOf(b));
const charted = jobs.filter((job) => job.agents.length);
const agents = [...new Set(charted.flatMap((job) => job.agents.map((agent) => agent.name)))];

function seriesOf(name, metric) {
  return charted.flatMap((job, at) => {
    const value = job.agents.find((agent) => agent.name === name)?.values[metric];
    if (!value || value.low == null || value.text === "?") return [];
    return [{ ...value, at, label: `${job.name}, ${name}: ${value.text}` }];
  });
}

function agentName(name) {
  return el("span.series", { "data-series": agents.indexOf(name) % COLOURS }, name);
}

function jobRows(job) {
  if (job.damage) return [[job.name, "", badge("error", "damaged"), el("span.muted", job.damage)]];
  const link = el("a", { href: urlOf(`${job.name}/${index.report_file}`) }, job.name);
  const gates = [...groupBy(job.verdicts, String)];
  const label = (outcome, amount) => (outcome === "error" ? "verdicts damaged" : `${count(amount, "gate")} ${outcome}`);
  const state = job.finished_at
    ? gates.map(([outcome, its]) => badge(outcome, label(outcome, its.length)))
    : badge("unrun", "unfinished");
  const about = [link, moment(job.started_at), state];
  const rows = job.agents.map(({ name, outcomes, values }, number) => {
    const trials = Object.values(outcomes).reduce((sum, amount) => sum + amount);
    return [
      ...about.map((cell) => number === 0 && cell),
      agentName(name),
      [`${outcomes.passed ?? 0}/${trials}`, outcomeBar(outcomes)],
      ...values.map((value) => value.text),
    ];
  });
  return rows.length ? rows : [[...about, job.is_audit && el("span.muted", "an audit")]];
}

const charts = index.charts.map((title, metric) =>
  chart(title, agents.map((name) => seriesOf(name, metric)), charted),
);
const columns = ["job", "started", "state", "agent", "passed", "reward", "cost", "tool calls"];
document.title = "Jobs · pytest-harbor";
fill(document.querySelector("main"), [
  el("header", el("p.brand", "pytest-harbor"), el("h1", count(jobs.length, "job")), el("p.muted", index.folder)),
  charted.length > 0 && [
    el("section.cards.charts", charts),
    el("p.legend", agents.map(agentName), el("span.muted", "○ the least that it can be, where trials are unscored")),
  ],
  jobs.length
    ? el("section.card.jobs", table(columns, [...jobs].reverse().flatMap(jobRows)))
    : el("p.notice", "No job is here yet. ", el("code", "pytest --harbor-agent=oracle"), " makes one."),
]);
