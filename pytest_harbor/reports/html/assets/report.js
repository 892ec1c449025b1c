// A job's page, from top to bottom.

const job = data("job");
const served = data("served");
const verdicts = data("verdicts");
const allTrials = [...job.trials, ...job.test_trials];
allTrials.forEach((trial, index) => (trial.index = index));

function headerView() {
  const seconds = (new Date(job.finished_at) - new Date(job.started_at)) / 1000;
  const about = [
    moment(job.started_at),
    job.finished_at ? duration(seconds) : "unfinished",
    `a pass is ${job.rule.reward_key ?? "a score"} ≥ ${job.rule.threshold}`,
    ...(job.rule.score_range ? [`scores span ${job.rule.score_range.join("..")}`] : []),
  ];
  return el(
    "header",
    el("p.brand", served ? el("a", { href: "/" }, "← All jobs") : "pytest-harbor"),
    el("h1", job.job_name),
    el("p.muted", about.join(" · ")),
  );
}

function gateView({ gate, verdict, explanation }) {
  return el(
    "div.notice.gate",
    { "data-status": verdict },
    el("div", badge(verdict), " Gate ", el("code", gate)),
    explanation.map((line) => el("p", line)),
  );
}

function partView(part) {
  if (typeof part === "string") return el("p.muted", part);
  return el("div.figures", table(part.header, part.rows));
}

/** The first rows of the metrics are the mean and the pass rates, which have intervals. */
function agentView({ title, parts: [tasks, metrics, ...rest] }, [agent, trials]) {
  const notes = rest.filter((part) => typeof part === "string");
  const groups = rest.filter((part) => typeof part !== "string");
  const statuses = [...groupBy(trials, (trial) => trial.status)];
  const headline = metrics.rows.filter(([name]) => name === "mean" || name.startsWith("pass"));
  const figures = headline.slice(0, 4).map(([name, value, interval]) => [
    name,
    [value, el("small", interval && `95%: ${interval}`)],
  ]);
  return el(
    "div.card.agent",
    el("h3", agent),
    el("p.muted", title.slice(agent.length + 2)),
    outcomeBar(Object.fromEntries(statuses.map(([status, its]) => [status, its.length]))),
    facts(figures),
    notes.map(partView),
    groups.map((part) => fold(`Metrics by ${part.header[0]}`, () => partView(part), part.rows.length <= 8)),
    fold("All metrics", () => partView(metrics)),
    fold("Metrics by task", () => partView(tasks)),
  );
}

const byFolder = new Map(allTrials.map((trial) => [trial.folder, trial]));

/** Scores without colour: in an audit, most trials are meant to fail. */
function folderCells(folders) {
  const trials = folders.filter(Boolean).map((folder) => byFolder.get(folder)).filter(Boolean);
  const cell = (trial) => trialCell(trial, trial.score == null ? undefined : figure(trial.score));
  return trials.map((trial) => fill(cell(trial), [{ "data-status": "" }]));
}

function findingView({ title, diff, fix, folder }) {
  const statuses = { "+": "passed", "-": "failed" };
  const lines = diff.split("\n").map((line) => el("span", { "data-status": statuses[line[0]] ?? "" }, `${line}\n`));
  return el(
    "div.finding",
    el("p", folderCells([folder]), el("b", title)),
    diff && el("pre.diff", { tabindex: 0 }, lines),
    fix && el("p", "Fix: ", fix),
  );
}

function auditView(checks) {
  const byTask = groupBy(checks, (check) => check.task);
  const tasks = [...byTask].map(([task, its]) => {
    const rows = its.map((check) => [
      badge(check.status),
      check.name,
      [check.detail, check.findings.map(findingView)],
      folderCells(check.folders),
    ]);
    const worst = ["failed", "error", "warned", "passed", "n/a"].find((status) =>
      its.some((check) => check.status === status),
    );
    const content = () => table(["result", "check", "found", "scores"], rows);
    const title = [badge(worst), " ", el("b", task), el("span.muted", ` ${count(its.length, "check")}`)];
    return fold(title, content, worst !== "passed" || byTask.size === 1);
  });
  return el("section.audit", el("h2", "Audit"), el("div.card", tasks));
}

function comparisonView({ title, parts }) {
  return el("div.card", el("h3", title), el("div.compared", parts.map(partView)));
}

function testTrialsView(trials) {
  const rows = trials.map((trial) => [trial.node_id, trial.task, trialCell(trial)]);
  return el("section", el("h2", "Trials of tests"), el("div.card", table(["test", "task", "trial"], rows)));
}

function resultsView() {
  const byAgent = [...groupBy(job.trials, (trial) => trial.agent)];
  const cards = job.agents.map((section, index) => agentView(section, byAgent[index]));
  return [el("section.cards", cards), gridView(job.trials)];
}

document.title = `${job.job_name} · pytest-harbor`;
fill(document.querySelector("main"), [
  headerView(),
  job.damage && damageView(job.damage),
  verdicts.gates.map(gateView),
  job.notes.map((note) => el("p.notice", note)),
  job.audit ? auditView(job.audit) : job.trials.length > 0 && resultsView(),
  verdicts.comparisons.length > 0 &&
    el("section", el("h2", "Against the baseline"), el("div.cards", verdicts.comparisons.map(comparisonView))),
  job.test_trials.length > 0 && testTrialsView(job.test_trials),
  dialog,
]);
on(window, "hashchange", openFromAddress);
openFromAddress();
