"""The commands of docs/gates.md. For those of docs/results.md, see `documented`."""

import json

from manual import follow


def test_gates_and_the_report_command(project):
    project.task("a")
    project.task("b")

    runs, reports = follow(project, "docs/gates.md")

    runs.stdout.fnmatch_lines(["Gate pass@3>=0.8: passed", "Gate no-regression: passed"])
    reports.stdout.fnmatch_lines(["Gate delta(mean)>=0: passed"])
    compared = json.loads("\n".join(reports.outlines[reports.outlines.index("{") :]))
    assert (compared["baseline_job"], compared["agents"]["oracle"]["trials"]) == ("main", 6)
    assert runs.ret == reports.ret == 0
