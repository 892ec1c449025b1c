"""Drives the report and the viewer in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from pytest_harbor.results.audit import Audit, Check, Finding
from recorded_jobs import MARKUP, record, report, trajectory
from summaries import job, using
from viewing import viewing

BROKEN = {"status": "error", "error": "BuildError", "reason": "no such image"}
CTRF = {"results": {"tests": [{"name": "test_sum", "status": "failed", "trace": "3 != 4"}]}}
JUDGED = {"criteria": [{"name": "tone", "value": 0.5, "reasoning": "rather curt"}]}


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    assert program, "run scripts/provide-chromium"
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-quic"])


@pytest.fixture
def page(browser):
    """Fails its test on any script error, refused content or request that leaves the machine."""
    page, faults = browser.new_page(), []
    page.on("pageerror", faults.append)
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    local = ("file:", "http://127.0.0.1:")
    page.on("request", lambda sent: sent.url.startswith(local) or faults.append(sent.url))
    yield page
    page.close()
    assert faults == []


def files(trial):
    return {
        "instruction.md": f"Solve {trial.task}",
        "agent/trajectory.json": trajectory(f"try-{trial.number}", output="42 rows"),
        "verifier/test-stdout.txt": "first line\n" + "filler\n" * 9000 + "last line",
        "verifier/ctrf.json": CTRF,
        "verifier/reward-details.json": {
            "style": {"components": [{"name": "j", "detail": JUDGED}]}
        },
        "artifacts/out.csv": "a,b",
    }


@pytest.fixture
def folder(tmp_path):
    agents = {
        "new": {"alpha": [using(1, cost=0.1), using(0, cost=0.9)], "beta": [BROKEN, 0.5]},
        "old": {"alpha": [1, 1], "beta": [1, "unrun"]},
    }
    summary = job(agents=agents)
    path = record(tmp_path / "jobs" / "night #1", summary, files)
    report(path, summary, "mean>=0.9", baseline="old")
    return path


@pytest.fixture
def opened(page, folder):
    page.goto((folder / "report.html").as_uri())
    return page


def shows(locator, *texts):
    for text in texts:
        expect(locator).to_contain_text(text)


def test_the_overview_needs_no_other_file(page, folder, tmp_path):
    alone = shutil.copy(folder / "report.html", tmp_path)
    page.goto(f"file://{alone}")
    shows(page.locator(".gate"), "failed Gate mean>=0.9", "mean is 0.38..0.62")
    shows(page.locator(".agent").first, "1/4 trials passed", "1 unscored", "95%: 0.00..1.00")
    shows(page.locator("main"), "new against old: 2 shared tasks")
    expect(page.locator(".grid .cell")).to_have_text(["✓", "✕", "✓", "✓", "!", "0.5", "✓", "·"])
    page.get_by_label("alpha, new #2").click()
    shows(page.locator("dialog"), "42 rows")


def test_a_trial_opens_to_all_its_evidence(opened):
    opened.get_by_label("alpha, new #2").click()
    dialog = opened.locator("dialog")
    shows(dialog, "Solve alpha", "try-2", "42 rows", "1.2K in · 34 out · $0.0125", "agent42.0s")
    shows(dialog, "test_sum", "3 != 4", "style / j / tone", "rather curt")
    shows(dialog, "first line", "bytes left out", "last line")
    shows(dialog, "pytest tasks/alpha/task.toml::new-2 --harbor-agent=new --harbor-no-gates")
    dialog.get_by_text("out.csv").click()
    shows(dialog, "a,b")
    with opened.expect_popup() as whole:
        dialog.get_by_role("link", name="test-stdout.txt").click()
    assert whole.value.locator("pre").inner_text().count("filler") == 9000
    opened.keyboard.press("Escape")
    opened.get_by_label("beta, new #1").click()
    shows(dialog, "BuildError: no such image", "unscored")


def test_a_trial_says_how_it_was_verified_why_it_ran_again_and_why_it_has_no_score(page, tmp_path):
    trial = using(5) | {"verification": "separate", "rerun_because": "prompt.md changed"}
    summary = job({"alpha": [trial]}, ignored_tasks=["tasks/slow"])
    page.goto(report(record(tmp_path / "job", summary), summary).as_uri())
    shows(page.locator("main"), "not collected: tasks/slow", "Ran 1 trial again (alpha)")
    page.get_by_label("alpha, agent #1").click()
    shows(page.locator("dialog"), "verificationseparate", "Not reused: prompt.md changed")
    shows(page.locator("dialog"), "No score: the score 5 is outside the range 0..1")


def test_filters(opened):
    cells = opened.locator(".grid .cell")
    opened.get_by_label("Outcome").select_option("not passed")
    expect(cells).to_have_count(4)
    opened.get_by_label("Task or agent").fill("BETA")
    expect(cells).to_have_text(["!", "0.5", "·"])
    opened.get_by_label("Task or agent").fill("")
    opened.get_by_label("Outcome").select_option("")
    opened.get_by_label("Metric").select_option("cost")
    opened.get_by_label("at least").fill("0.5")
    expect(cells).to_have_text(["✕ $0.9"])
    opened.get_by_label("at most").fill("0.6")
    shows(opened.locator(".grid"), "No trial matches")


def test_two_trials_side_by_side_by_keyboard_and_by_address(opened):
    for key in ["/", *["Tab"] * 5, "ArrowDown", "ArrowRight", "ArrowUp", "Enter"]:
        opened.keyboard.press(key)
    expect(opened.locator("article h2")).to_have_text("failed new #2")
    for key in "Shift+Tab", "ArrowDown":
        opened.keyboard.press(key)
    sides = opened.locator("article")
    expect(sides).to_have_count(2)
    left, right = (side.bounding_box() for side in sides.all())
    assert left["y"] == right["y"]
    address = opened.url
    opened.keyboard.press("Escape")
    expect(opened.get_by_label("alpha, new #2")).to_be_focused()
    opened.goto("about:blank")
    opened.goto(address)
    expect(sides).to_contain_text(["try-2", "try-1"])


def test_the_page_follows_the_colour_scheme(opened):
    light = opened.locator("body").evaluate("body => getComputedStyle(body).backgroundColor")
    opened.emulate_media(color_scheme="dark")
    expect(opened.locator("body")).not_to_have_css("background-color", light)


def test_markup_stays_text(page, tmp_path):
    trial = {"rewards": {MARKUP: 0}, "error": "AgentError", "reason": MARKUP}
    summary = job(agents={MARKUP: {MARKUP: [trial]}}, name=MARKUP)
    written = {
        "instruction.md": MARKUP,
        "agent/trajectory.json": trajectory(MARKUP, prompt=MARKUP, output=MARKUP),
        "verifier/test-stdout.txt": MARKUP,
        "verifier/ctrf.json": {"results": {"tests": [{"name": MARKUP, "status": MARKUP}]}},
        "artifacts/page.html": MARKUP,
        "artifacts/<img src=x>.svg": MARKUP,
    }
    path = record(tmp_path / "<img src=x>", summary, lambda _: written)
    file = report(path, summary, "each mean>=1")
    with viewing(tmp_path) as viewer:
        page.goto(viewer.url)
        shows(page.locator(".jobs"), MARKUP)
        served = page.get_by_role("link").evaluate("link => link.href")
        for address in served, file.as_uri():
            page.goto(address)
            page.locator(".cell").click()
            for name in "page.html", "<img src=x>.svg", "All files":
                page.locator("summary", has_text=name).click()
            shows(page.locator("dialog"), "trial__0/artifacts/page.html")
            assert page.locator("dialog").inner_text().count(MARKUP) >= 10
            assert page.locator("main img, main script").count() == 0
            assert page.evaluate("window.ran") is None
        assert page.locator("a[href$='.html'], a[href$='.svg']").count() == 0
        page.goto(served.replace("report.html", "trial__0/artifacts/page.html"))
        assert (page.locator("pre").inner_text(), page.evaluate("window.ran")) == (MARKUP, None)


def test_a_damaged_trial_says_so_and_shows_the_rest(page, tmp_path):
    summary = job({"a": [0, 0]})
    torn = {1: {"result.json": "{", "verifier/ctrf.json": "[]"}, 2: {}}
    path = record(tmp_path / "job", summary, lambda trial: files(trial) | torn[trial.number])
    page.goto(f"{report(path, summary).as_uri()}#trial=trial__0&trial=trial__1")
    damaged, sound = page.locator("article").first, page.locator("article").last
    shows(damaged, "Damaged: trial__0/result.json", "trial__0/verifier/ctrf.json is", "42 rows")
    expect(sound).not_to_contain_text("Damaged")


def test_an_audit_shows_its_findings(page, tmp_path):
    summary = job({"a": [1]})
    path = record(tmp_path / "job", summary, files)
    found = Finding(title="an empty file passes", diff=f"-a\n+{MARKUP}", fix="compare the text")
    check = Check(task="a", kind="mutants", name="mutants-1", status="failed", findings=[found])
    check.folders = ["trial__0"]
    Audit(checks=[check]).write(path / "audit.json")
    page.goto(report(path, summary).as_uri())
    shows(page.locator(".audit"), "mutants-1", "an empty file passes", MARKUP, "compare the text")
    page.locator(".audit .cell").click()
    shows(page.locator("dialog"), "--harbor-audit")


def test_a_large_job_pages_its_grid_and_links_what_it_does_not_hold(page, tmp_path):
    summary = job({f"task-{number:03}": [0] for number in range(250)})
    page.goto(report(record(tmp_path / "job", summary), summary, seconds=0).as_uri())
    page.get_by_text("Show more (50 tasks left)").click()
    page.get_by_label("task-249").click()
    shows(page.locator("dialog"), "pytest-harbor view", "verifier/test-stdout.txt")


def test_the_viewer_charts_jobs_and_opens_their_trials(page, folder):
    later = job(agents={"new": {"alpha": [using(1, cost=0.2, tool_calls=3)]}})
    later.started_at = later.started_at.replace(day=2)
    record(folder.with_name("later"), later)
    with viewing(folder.parent) as viewer:
        page.goto(viewer.url)
        expect(page.locator(".jobs a")).to_have_text(["later", "night #1"])
        points = page.get_by_label("Mean reward").locator("[data-series='0'] title")
        expect(points).to_have_text(["night #1, new: 0.38..0.62", "later, new: 1.00"])
        expect(page.get_by_label("Tool calls").locator("title")).to_have_text(["later, new: 3.00"])
        shows(page.locator(".jobs"), "1 gate failed")
        page.get_by_role("link", name="night #1").click()
        shows(page.locator("main"), "failed Gate mean>=0.9", "new against old")
        page.get_by_label("alpha, new #2").click()
        shows(page.locator("dialog"), "try-2", "42 rows")
