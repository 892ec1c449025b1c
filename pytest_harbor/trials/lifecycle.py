"""One attempt at a trial: its phases, in order."""

import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from pytest_harbor.agents.context import AgentContext
from pytest_harbor.environments.base import AGENT_LOGS, TESTS, VERIFIER_LOGS, Environment
from pytest_harbor.errors import AgentError, RewardTamperedError, TrialError
from pytest_harbor.results.outcome import combine
from pytest_harbor.results.trajectory import Trajectory
from pytest_harbor.results.trial import Graded, StepResult, Timing, TrialResult, VerifierResult
from pytest_harbor.tasks.step import Step
from pytest_harbor.trials import agent_phase, logs, spending, startup
from pytest_harbor.trials.artifacts import Artifacts
from pytest_harbor.trials.faults import describe
from pytest_harbor.trials.trial import EnvironmentFactory, Trial
from pytest_harbor.trials.verification import verify


@dataclass
class Attempt:
    """Fills in `result` as it goes, so that whatever ends it, the earlier phases are on record."""

    trial: Trial
    result: TrialResult
    new_environment: EnvironmentFactory
    on_started: Callable[[Environment], object]
    #: The agent's, for as long as a test may use it.
    environment: Environment | None = None
    trajectories: list[Trajectory] = field(default_factory=list)
    _running: list[Environment] = field(default_factory=list)
    _out_of_memory: bool = False

    def run(self) -> None:
        self.begin()
        for step in self.trial.steps:
            graded = self._record_for(step)
            with Artifacts(self.trial, step) as artifacts:
                self.work(step, graded, artifacts)
                if not self.trial.verify:
                    continue
                self._verify(step, graded, artifacts)
            if not step.lets_through(graded.rewards):
                break
        self._combine_steps()

    def begin(self) -> None:
        """Start the agent's environment and set the agent up."""
        trial, result = self.trial, self.result
        trial.agent.check_task(trial.task)
        spending.admit(trial)
        spec = startup.agent_spec(trial.task, trial.host, trial.agent.allowed_hosts)
        spec = replace(spec, tools=trial.agent.tools)
        result.environment_setup = Timing()
        with result.environment_setup.measure():
            self.environment = self.new_environment(trial.task, spec)
            self._running.append(self.environment)
            self.on_started(self.environment)
        result.agent_setup = Timing()
        with result.agent_setup.measure():
            agent_phase.set_up(trial, self.environment, self._context(trial.steps[0]))
        result.agent_info.version = trial.agent.version

    def work(self, step: Step, graded: Graded, artifacts: Artifacts) -> None:
        """Let the agent do a step, and take what it leaves."""
        trial, environment = self.trial, self.environment
        assert environment is not None
        self._prepare(environment, step)
        context = self._context(step)
        told = environment.secrets.mask(context.instruction)
        (trial.step_folder(step) / "instruction.md").write_text(told, encoding="utf-8")
        try:
            self._run_agent(environment, context, graded)
        except Exception:
            with suppress(TrialError):  # The first error is the one that explains.
                self._take_agent_output(environment, context, graded)
            raise
        self._take_agent_output(environment, context, graded)
        is_last_use = trial.verify and bool(step.verifier.separate) and step is trial.steps[-1]
        artifacts.collect(environment, may_stop_main=is_last_use)
        if is_last_use:
            self.environment = None
            self._release(environment)

    def _prepare(self, environment: Environment, step: Step) -> None:
        earlier = self.trial.steps[: self.trial.steps.index(step)]
        if earlier:
            fresh = {AGENT_LOGS: 0o777}
            if self.trial.verify and earlier[-1].verifier.separate is None:
                fresh |= {VERIFIER_LOGS: 0o777, TESTS: 0o755}
            environment.replace_dirs(fresh)
        agent_phase.prepare_workdir(self.trial.task, environment, step)
        startup.await_health(environment, step.healthcheck)

    def _run_agent(self, environment: Environment, context: AgentContext, graded: Graded) -> None:
        policy = context.step.agent_network.allowing(self.trial.agent.allowed_hosts)
        environment.use_policy(policy)
        graded.agent_execution = Timing()
        with graded.agent_execution.measure():
            try:
                agent_phase.run(self.trial, environment, context)
            except AgentError as error:
                graded.exception_info = describe(error, environment.secrets)
        environment.check_network()

    def _take_agent_output(
        self, environment: Environment, context: AgentContext, graded: Graded
    ) -> None:
        logs.take_logs(self.trial, environment, AGENT_LOGS, context.logs_dir)
        if trajectory := logs.take_trajectory(self.trial, environment, context):
            graded.agent_result = trajectory.usage
            self.trajectories.append(trajectory)
        cost = graded.agent_result.cost_usd if graded.agent_result else None
        if cost is not None or not sys.exc_info()[1]:
            spending.note_cost(self.trial, cost)

    def _verify(self, step: Step, graded: Graded, artifacts: Artifacts) -> None:
        trial = self.trial
        spec = startup.verifier_spec(trial.task, trial.host, step.verifier)
        self.result.verifier_environment_mode = "separate" if spec else "shared"
        graded.verifier = Timing()
        with graded.verifier.measure():
            environment = self.new_environment(trial.task, spec) if spec else self.environment
            assert environment is not None
            if spec:
                self._running.append(environment)
                artifacts.restore(environment)
            try:
                rewards = verify(trial, step, environment)
            except RewardTamperedError:
                zero = VerifierResult(rewards={trial.rule.reward_key or "reward": 0.0})
                graded.verifier_result = self.result.verifier_result = zero
                raise
        graded.verifier_result = VerifierResult(rewards=rewards)
        if spec and step is not trial.steps[-1]:
            self._release(environment)

    def _record_for(self, step: Step) -> Graded:
        if step.name is None:
            return self.result
        graded = StepResult(step_name=step.name)
        self.result.step_results = [*(self.result.step_results or ()), graded]
        return graded

    def _combine_steps(self) -> None:
        if self.result.step_results and self.trial.verify:
            each = [graded.rewards for graded in self.result.step_results]
            rewards = combine(each, self.trial.task.config.multi_step_reward_strategy)
            self.result.verifier_result = VerifierResult(rewards=rewards)

    def _context(self, step: Step) -> AgentContext:
        context = agent_phase.context_for(self.trial, step)
        context.logs_dir.mkdir(parents=True, exist_ok=True)
        return context

    def ran_out_of_memory(self) -> bool:
        for environment in self._running:
            with suppress(TrialError):
                self._out_of_memory |= environment.ran_out_of_memory()
        return self._out_of_memory

    def release_all(self) -> None:
        for environment in [*self._running]:
            self._release(environment)

    def _release(self, environment: Environment) -> None:
        if not self.trial.host.settings.keep:
            self.ran_out_of_memory()  # While it can still be asked.
            self._running.remove(environment)
            with suppress(TrialError):  # Teardown tries again.
                environment.stop()
