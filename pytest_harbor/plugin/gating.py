"""Judges a run by its gates and reports it. Runs on the xdist controller, or in a serial run."""

from typing import Literal

import pytest

from pytest_harbor.errors import ConfigError
from pytest_harbor.reports import step_summary, terminal
from pytest_harbor.reports.explanation import explain, headline
from pytest_harbor.results.sources import load_baseline
from pytest_harbor.results.summary import Summary
from pytest_harbor.scoring.gates import parse_gates
from pytest_harbor.scoring.scorecard import Scorecard, check_baseline
from pytest_harbor.scoring.verdicts import Verdict
from pytest_harbor.settings import Settings

#: Stands where an item's file would, in node ids and as JUnit's class name.
_GATE_FILE = "harbor-gate"
#: A table of more tasks keeps its worst ones, unless -v is given.
_MOST_ROWS = 30
_PHASES: tuple[Literal["setup", "call", "teardown"], ...] = ("setup", "call", "teardown")
_PICKS_BY_OUTCOME = {
    "lf": "--lf",
    "stepwise": "--sw",
    "stepwise_skip": "--sw-skip",
    "stepwise_reset": "--sw-reset",
}


class Gating:
    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._config = config
        self._gates = parse_gates(settings.gates)
        for option, flag in _PICKS_BY_OUTCOME.items():
            if self._gates and config.getoption(option, False):
                raise ConfigError(
                    f"a gate cannot be used with {flag}, which picks trials by their earlier"
                    " outcome. To finish a run, use --harbor-reuse=JOB."
                )
        self._baseline = load_baseline(settings.baseline)
        check_baseline(self._gates, self._baseline)
        self._card: Scorecard | None = None
        self._warning: str | None = None

    def check_plan(self, plan: Summary) -> None:
        """Raise ConfigError if the gates or the baseline do not fit the planned trials."""
        Scorecard(plan, self._gates, self._baseline)

    def conclude(self, session: pytest.Session, summary: Summary) -> None:
        """Report each gate as a test, so that only a pass leaves the exit code at 0."""
        self._card = card = Scorecard(summary, self._gates, self._baseline)
        session.testscollected += len(card.verdicts)
        for verdict in card.verdicts:
            self._emit(verdict, explain(card, verdict))
        if card.samples or card.gates:
            self._warning = step_summary.append(card)

    def card(self, summary: Summary) -> Scorecard:
        """The one that was concluded, unless trials have been recorded since."""
        if self._card and self._card.summary is summary:
            return self._card
        card = Scorecard(summary, self._gates, self._baseline)
        if self._card:  # So that the terminal shows those trials too. An audit has no card.
            self._card = card
        return card

    def lines(self, width: int) -> list[str]:
        """The whole terminal report. Empty before `conclude`."""
        if self._card is None:
            return []
        most_rows = None if self._config.getoption("verbose", 0) > 0 else _MOST_ROWS
        report = terminal.render(self._card, width, most_rows)
        return [*report, self._warning] if self._warning else report

    def _emit(self, verdict: Verdict, explanation: list[str]) -> None:
        gate = terminal.one_line(str(verdict.gate))
        node_id, location = f"{_GATE_FILE}::{gate}", (_GATE_FILE, None, f"gate {gate}")
        text = "\n".join(map(terminal.one_line, [headline(verdict), *explanation]))
        hook = self._config.hook
        hook.pytest_runtest_logstart(nodeid=node_id, location=location)
        for when in _PHASES:
            fails = when == "call" and verdict.outcome != "passed"
            report = pytest.TestReport(
                nodeid=node_id,
                location=location,
                keywords={},
                outcome="failed" if fails else "passed",
                longrepr=text if fails else None,
                when=when,
                user_properties=[("verdict", verdict.outcome), ("explanation", text)],
            )
            hook.pytest_runtest_logreport(report=report)
        hook.pytest_runtest_logfinish(nodeid=node_id, location=location)
