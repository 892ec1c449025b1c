// An opened trial, alone or beside another of its task.

// Opened from disk, any other kind of file could run as a page.
const INERT = /\.(txt|log|json|jsonl|md|csv|diff|patch|png|jpe?g|gif)$/i;

function fileLink(path, label) {
  const leaves = path.split("/").some((part) => part === ".." || part === "");
  if (leaves || !(served || INERT.test(path))) return el("span", label);
  return el("a", { href: urlOf(path), target: "_blank", rel: "noopener" }, label);
}

function namedLink(path) {
  return fileLink(path, path.split("/").pop());
}

function part(title, link, ...content) {
  return el("section", el("h3", title, link), content);
}

function pre(text) {
  return el("pre", { tabindex: 0 }, text);
}

function logPart(title, log) {
  return part(title, namedLink(log.path), fill(pre(log.text), [{ class: "log" }]));
}

function facts(pairs) {
  return el("dl.facts", pairs.map(([name, value]) => el("div", el("dt", name), el("dd", value))));
}

function callView(call) {
  const values = call.arguments.map(([name, value]) => [el("dt", name), el("dd", pre(value))]);
  const outputs = call.outputs.map((text) => el("div.output", pre(text || "(no output)")));
  return el("div.call", el("b", call.name), el("dl", values), outputs);
}

function turnView(turn) {
  const spent = [
    turn.tokens_in != null && `${figure(turn.tokens_in)} in`,
    turn.tokens_out != null && `${figure(turn.tokens_out)} out`,
    turn.cost != null && figure(turn.cost, "cost"),
  ];
  const message = () => el("p.prose", turn.message);
  const isPrompt = turn.source !== "agent";
  return el(
    "li",
    { "data-step": turn.id },
    el("div.who", el("b", turn.source), el("span.muted", spent.filter(Boolean).join(" · "))),
    turn.reasoning && fold("Reasoning", () => el("p.prose.muted", turn.reasoning)),
    turn.message && (isPrompt ? fold("Message", message) : message()),
    turn.calls?.map(callView),
    turn.outputs?.map((text) => el("div.output", pre(text))),
  );
}

function trajectoryPart({ trajectory, trajectory_path }) {
  const turns = trajectory.turns.map(turnView);
  if (trajectory.left_out) {
    turns.splice(trajectory.gap_at, 0, el("li.muted", `${trajectory.left_out} steps left out`));
  }
  const link = namedLink(trajectory_path);
  return part("Trajectory", link, el("ol.turns", turns));
}

function checksPart({ checks, more_checks }) {
  const rows = checks.map((check) => {
    const title = [badge(check.status, check.label), " ", check.name];
    const isOpen = check.status !== "passed";
    return check.detail ? fold(title, () => pre(check.detail), isOpen) : el("div.row", title);
  });
  return part("Tests", null, rows, more_checks > 0 && el("p.muted", `${more_checks} more`));
}

function fileRows({ prefix, listed, more }) {
  const rows = listed.map(({ path, size, text }) => {
    const name = path.slice(prefix.length);
    if (size == null) return el("div.row", name, el("span.muted", " a link, not followed"));
    const bytes = el("span.muted", ` ${count(size, "byte")}`);
    if (!text) return el("div.row", fileLink(path, name), bytes);
    return fold([name, bytes], () => [pre(text), fileLink(path, path)]);
  });
  return [rows, more && el("p.muted", `More are in ${prefix}`)];
}

function stepView(step) {
  const rewards = Object.entries(step.rewards).map(([key, value]) => [key, figure(value)]);
  return [
    step.name && [el("h2", `Step ${step.name}`), facts(rewards)],
    step.instruction &&
      part(
        "Instruction",
        step.instruction.includes(" left out …]") && namedLink(step.instruction_path),
        el("p.prose.instruction", { tabindex: 0 }, step.instruction),
      ),
    step.checks.length > 0 && checksPart(step),
    step.verifier_logs.map((log) => logPart("Verifier output", log)),
    step.trajectory && trajectoryPart(step),
    step.agent_logs.map((log) => logPart("Agent output", log)),
    step.artifacts.listed.length > 0 && part("Artifacts", null, fileRows(step.artifacts)),
  ];
}

function phasesPart(phases) {
  const longest = Math.max(...phases.map(([, seconds]) => seconds));
  const rows = phases.map(([name, seconds]) => {
    const length = el("span.length");
    length.style.width = `${(100 * seconds) / longest || 0}%`;
    return [el("span", name), el("span.muted", duration(seconds)), length];
  });
  return part("Time", null, el("div.phases", rows));
}

function damageView(text) {
  return el("p.notice", { "data-status": "error" }, el("b", "Damaged: "), text);
}

function evidenceView(trial, found) {
  const lost = !found.has_result && trial.status !== "unrun" && "its result.json is missing";
  return [
    [lost, ...found.damage].filter(Boolean).map(damageView),
    found.steps.map(stepView),
    found.phases.length > 0 && phasesPart(found.phases),
    found.files.listed.length > 0 && el("section", fold("All files", () => fileRows(found.files))),
  ];
}

function absenceView(trial) {
  if (trial.status === "unrun") return el("p.muted", "This trial has not run.");
  return [
    el("p.notice", "This page does not hold this trial's files. ",
      el("code", "pytest-harbor view"), " shows every trial."),
    job.trial_files.map((file) => el("div.row", fileLink(`${trial.folder}/${file}`, file))),
  ];
}

function rerunPart(command) {
  const text = pre(command);
  const copy = on(el("button.quiet", "Copy"), "click", () => {
    getSelection().selectAllChildren(text);
    navigator.clipboard?.writeText(command).then(() => (copy.textContent = "Copied"), () => {});
  });
  return part("Rerun", copy, text);
}

async function evidenceOf(trial) {
  if (!served || !trial.folder) return data(`trial-${trial.index}`);
  const answer = fetch(`?trial=${encodeURIComponent(trial.folder)}`);
  return answer.then((response) => response.json()).catch(() => null);
}

async function trialView(trial) {
  const found = await evidenceOf(trial);
  const unusable = trial.has_unusable_score && trial.reason;
  const error = found?.error ?? [trial.error, !unusable && trial.reason].filter(Boolean).join(": ");
  const all = Object.entries(trial.rewards);
  const rewards = all.filter(([, value]) => all.length > 1 || value !== trial.score);
  return el(
    "article",
    el("h2", badge(trial.status), ` ${trial.agent} #${trial.number}`),
    facts([
      ["score", trial.score == null ? "unscored" : figure(trial.score)],
      ...rewards.map(([key, value]) => [key, figure(value)]),
      ...Object.entries(trial.numbers).map(([key, value]) => [nameOf(key), figure(value, key)]),
      ...(trial.score_range ? [["score range", trial.score_range.join("..")]] : []),
      ...(trial.verification ? [["verification", trial.verification]] : []),
      ...(trial.attempts > 1 ? [["attempts", trial.attempts]] : []),
    ]),
    trial.reused && el("p.muted", "Reused from an earlier job."),
    trial.replayed && el("p.notice", "Replayed: the model's replies came from a recording."),
    trial.rerun_because && el("p.muted", `Not reused: ${trial.rerun_because}`),
    !trial.all_steps_ran && el("p.muted", "Not all of the task's steps ran."),
    unusable && el("p.notice", { "data-status": "error" }, `No score: ${unusable}.`),
    error && el("pre.notice", { "data-status": "error", tabindex: 0 }, error),
    trial.rerun && rerunPart(trial.rerun),
    found ? evidenceView(trial, found) : absenceView(trial),
  );
}

function nameOf(key) {
  return key === "seconds" ? "agent time" : key === "tool_calls" ? "tool calls" : key;
}

function keyOf(trial) {
  return trial.folder ?? String(trial.index);
}

const dialog = on(el("dialog", { "aria-labelledby": "opened" }), "close", () => {
  if (!dialog.open) history.replaceState(null, "", location.pathname);
});
on(dialog, "click", (event) => event.target === dialog && dialog.close());

/** The address names what is open, so that it can be passed on. */
async function openTrial(trial, other) {
  const shown = other ? [trial, other] : [trial];
  const views = await Promise.all(shown.map(trialView));
  const peers = allTrials.filter((each) => each.task === trial.task && each !== trial);
  const labels = peers.map((each) => [each.index, `${each.agent} #${each.number} (${each.status})`]);
  const compare = select("Compare with", [["", "Compare with…"], ...labels]);
  compare.value = other?.index ?? "";
  on(compare, "change", async () => {
    await openTrial(trial, allTrials[compare.value]);
    dialog.querySelector("select").focus();
  });
  const close = on(el("button", { autofocus: "" }, "Close"), "click", () => dialog.close());
  const header = el("header", el("h1", { id: "opened" }, trial.task), peers.length > 0 && compare, close);
  dialog.className = other ? "wide" : "";
  dialog.replaceChildren(header, el("div.sides", views));
  history.replaceState(null, "", `#${new URLSearchParams(shown.map((each) => ["trial", keyOf(each)]))}`);
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
  for (const log of dialog.querySelectorAll("pre.log")) log.scrollTop = log.scrollHeight;
}

function openFromAddress() {
  const keys = new URLSearchParams(location.hash.slice(1)).getAll("trial");
  const [trial, other] = keys.map((key) => allTrials.find((each) => keyOf(each) === key));
  if (trial) openTrial(trial, other);
}
