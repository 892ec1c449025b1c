"""Owns the job folder, from before collection to the exit code. One for each run."""

import re
import time
from collections.abc import Generator
from contextlib import suppress
from typing import Any
from warnings import WarningMessage

import pytest

from pytest_harbor.errors import ConfigError
from pytest_harbor.plugin import durations, publishing
from pytest_harbor.plugin.console import Console
from pytest_harbor.plugin.gating import Gating
from pytest_harbor.plugin.run import Run, usage_errors
from pytest_harbor.results import harbor_files
from pytest_harbor.results.job import JobFolder
from pytest_harbor.results.summary import Summary, TrialRecord
from pytest_harbor.results.trial import now
from pytest_harbor.trials import spending

_LONG_RUN_SEC = 20
_UNKNOWN_KEY = re.compile(r"Unknown config option: (harbor[_-]\S*)")


class Controller:
    def __init__(self, config: pytest.Config, run: Run, console: Console) -> None:
        self._config = config
        self._run = run
        self._console = console
        self._gating = Gating(config, run.settings)
        if config.getoption("dist", None) == "each":
            raise ConfigError("--dist each would run every trial on every worker; drop it")
        run.agents.check_file()
        for name in run.settings.agents:
            run.agent(name)  # A misspelt name is refused before anything else happens.
        self._started = time.monotonic()
        self._models: dict[str, str | None] = {}
        self._kept: list[str] = []
        self._needs_no_score = False
        self._summary: Summary | None = None
        self._notes: list[str] = []
        self._provider_notes: list[str] = []
        #: Set once the trials may start.
        self.plan: Summary | None = None
        self.records: list[TrialRecord] = []

    @property
    def _distributed(self) -> bool:
        return self._config.pluginmanager.has_plugin("dsession")

    def pytest_report_header(self) -> list[str]:
        return [self._headline(), *(f"harbor: {note}" for note in self._provider_notes)]

    def _headline(self) -> str:
        settings = self._run.settings
        agents = ", ".join(settings.agents) or "none for tasks, as harbor_agents is not set"
        if settings.audit:
            return f"harbor: audit; oracle trials {settings.trials}; on {settings.env}"
        if settings.regrade:
            return f"harbor: regrading {settings.regrade}, on {settings.env}"
        return f"harbor: agents {agents}; trials {settings.trials}; on {settings.env}"

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        if self._config.option.collectonly:
            return
        with usage_errors():
            self._provider_notes = self._run.provider.prepare()
            self._run.job = JobFolder.create(
                self._run.settings.jobs_dir, self._run.settings.job_name
            )
        self._config.add_cleanup(self._discard_unused_job)
        if self._config.getoption("verbose", 0) < 0 or self._config.getoption("no_header", False):
            self._notes += self._provider_notes
        if self._distributed:
            from pytest_harbor.plugin.workers import Workers

            workers = Workers(self._run, self, self._console)
            self._config.pluginmanager.register(workers, "harbor-workers")

    def pytest_warning_recorded(self, warning_message: WarningMessage) -> None:
        """pytest only warns of an unknown key, but it could be a misspelt gate."""
        if unknown := _UNKNOWN_KEY.match(str(warning_message.message)):
            raise pytest.UsageError(
                f"{self._config.inipath or '-o'}: there is no setting {unknown[1]}."
                " --harbor-x-y is harbor_x_y; `pytest --help` lists them."
            )

    def begin(self) -> None:
        """Once the plan is written: make the checks that would otherwise fail every trial."""
        run = self._run
        if self.plan or not run.job.plan_file.exists():
            return
        plan = Summary.read(run.job.plan_file)
        trials = [*plan.trials, *plan.test_trials]
        with usage_errors():
            self._gating.check_plan(plan)
            publishing.check(run.settings)
            if trials:
                run.provider.check()
            for name in dict.fromkeys(trial.agent for trial in trials):
                agent = run.agent(name)
                spending.check_budget(agent)
                agent.check()
                self._models[name] = agent.model
        self.plan = plan
        files = dict.fromkeys(trial.file for trial in plan.trials)
        task_dirs = (run.task((run.settings.root / file).parent).path for file in files)
        workers = len(self._config.getoption("tx", None) or "1")
        harbor_files.write_job_inputs(run.job, run.settings, self._models, task_dirs, workers)
        harbor_files.write_job_result(run.job, plan, self._models)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        aborts = session.testsfailed and not self._config.option.continue_on_collection_errors
        if not (self._distributed or self._config.option.collectonly or aborts):
            self.begin()
        try:
            return (yield)
        finally:
            if self.plan:
                self._summary = self._run.job.rebuild_summary(self.records)
                if not self._run.settings.audit:  # It has a table of its own.
                    self._gating.conclude(session, self._summary)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if record := getattr(report, "harbor_record", None):
            self.records.append(TrialRecord.model_validate_json(record))
        self._needs_no_score |= getattr(report, "harbor_needs_no_score", False)
        for how in getattr(report, "harbor_kept", ()):
            self._kept += [f"kept the container of {report.nodeid}", *how.splitlines()]

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """Last, so that interrupted trials have been recorded and their workers have ended."""
        if self._summary is None:
            return
        summary = self._summary
        if interrupted := session.exitstatus == pytest.ExitCode.INTERRUPTED:
            summary = self._run.job.rebuild_summary(self.records)
        trials = [*summary.trials, *summary.test_trials]
        problem = (self._store(summary) if trials else None) or self._lack_of_evidence(trials)
        if problem:
            self._notes.append(f"{problem}, so the run cannot pass")
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED
        if trials:
            card, job, settings = self._gating.card(summary), self._run.job, self._run.settings
            self._notes += publishing.publish(card, job.path, settings, interrupted=interrupted)
            self._config.hook.pytest_harbor_job_finished(summary=summary)

    def _lack_of_evidence(self, trials: list[TrialRecord]) -> str | None:
        settings = self._run.settings
        if any(trial.scored for trial in trials):
            return None
        # A probe, which is never verified, is recorded as skipped without an error. An audit's
        # checks judge their own evidence.
        only_probes = all(trial.status == "skipped" and not trial.error for trial in trials)
        if self._needs_no_score and (only_probes or settings.audit):
            return None
        if settings.shard and 0 < len(trials) < settings.shard[0]:
            return "this shard has no trial, as there are fewer trials than shards"
        if trials:
            return "no trial was scored"
        if not (settings.agents or settings.audit or settings.regrade):
            return "no agent is named (set harbor_agents, or give --harbor-agent=NAME)"
        if self.plan and self.plan.dropped_tasks:
            return "no task was selected"
        return "no task was selected (name the tasks' folder, or add it to testpaths)"

    def _store(self, summary: Summary) -> str | None:
        job = self._run.job
        summary.finished_at = now()
        try:
            summary.write(job.summary_file)
            harbor_files.write_job_result(job, summary, self._models)
        except OSError as error:
            return f"{job.summary_file} could not be written ({error.strerror})"
        durations.remember(self._config, summary.trials)
        if self._run.settings.shard:
            self._notes.append("the other shards' trials are unrun; `pytest-harbor report` merges")
        self._notes.append(f"job folder: {job.path}")
        return None

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        width = self._config.get_terminal_writer().fullwidth
        lines = [*self._gating.lines(width), *self._kept, *self._notes]
        is_long = time.monotonic() - self._started > _LONG_RUN_SEC
        ran = sum(not record.reused for record in self.records)
        if is_long and ran > 1 and not self._distributed:
            lines.append("hint: these trials ran one at a time; -n 4 runs four at once")
        if any(lines):
            terminalreporter.section("harbor")
        for line in lines:
            terminalreporter.line(line)

    def _discard_unused_job(self) -> None:
        if not (self.plan and (self.plan.trials or self.plan.test_trials)):
            with suppress(OSError):
                self._run.job.discard()
