"""Holds everything that is known of a job: the one object that each report is a view of."""

from collections.abc import Iterable
from functools import cached_property

from pytest_harbor.errors import ConfigError
from pytest_harbor.results.summary import Summary
from pytest_harbor.scoring.baseline import (
    Comparison,
    aligned,
    matching_tasks,
    pair_with_agent,
    pair_with_job,
    renamed_tasks,
)
from pytest_harbor.scoring.gates import Gate
from pytest_harbor.scoring.metrics import MEAN, Metric, Sample, Scale, number_keys, samples_of
from pytest_harbor.scoring.verdicts import Verdict, judge

#: Another job, or the name of an agent of the same job.
Baseline = Summary | str


def check_baseline(gates: Iterable[Gate], baseline: Baseline | None) -> None:
    """Refuse what is wrong whatever the run holds."""
    for gate in gates:
        if gate.delta and baseline is None:
            raise ConfigError(
                f"the gate '{gate}' needs a baseline: a job folder, a summary.json or agent:NAME."
                " Give it with --harbor-baseline=, or to the report command with --baseline."
            )
    if isinstance(baseline, Summary):
        _refuse_biased(baseline, "a baseline")
        if not baseline.trials:
            raise ConfigError(f"the baseline {baseline.job_name} has no trials. Give another job.")


class Scorecard:
    """Judges a job. Making one raises ConfigError if the gates or the baseline do not fit it."""

    def __init__(
        self,
        summary: Summary,
        gates: Iterable[Gate] = (),
        baseline: Baseline | None = None,
        allow_missing: Iterable[str] = (),
    ) -> None:
        self.summary = summary = summary.judged(summary.rule)
        self.gates = list(gates)
        check_baseline(self.gates, baseline)
        if self.gates:
            _refuse_biased(summary, "gated")
        self.baseline_job: Summary | None = None
        #: The new names of tasks, with the names that they have in the baseline.
        self.renamed: dict[str, str] = {}
        if isinstance(baseline, Summary):
            self.renamed = renamed_tasks(baseline, summary)
            self.baseline_job = aligned(baseline, summary, self.renamed)
        scale = Scale.of(summary, self.baseline_job)
        self.samples = samples_of(summary, scale)
        partners = samples_of(self.baseline_job, scale) if self.baseline_job else self.samples
        if baseline is None or not self.samples:
            pairs = {}
        elif isinstance(baseline, str):
            pairs = pair_with_agent(self.samples, baseline)
        else:
            pairs = pair_with_job(self.samples, partners)
        excused = matching_tasks(self.baseline_job or summary, allow_missing)
        excused.update(summary.dropped_tasks)
        self.comparisons = {
            agent: Comparison(partners[partner], self.samples[agent], excused)
            for agent, partner in pairs.items()
        }
        #: The baseline's agents that no agent of this run is compared with.
        self.missing_agents = [a for a in partners if self.baseline_job and a not in pairs.values()]
        #: Every agent but a baseline agent.
        self._gated = [self.samples[agent] for agent in pairs or self.samples]
        # A plan has no digests, so tasks that it does not share yet may still pair as renamed.
        baselines = [
            each.before if each.shared else partners[pairs[agent]]
            for agent, each in self.comparisons.items()
        ]
        self._check_trial_counts(baselines)

    @cached_property
    def verdicts(self) -> list[Verdict]:
        verdicts = []
        for gate in self.gates:
            measured = self.comparisons.values() if gate.delta else self._gated
            verdicts.append(Verdict(gate, [judge(gate, each) for each in measured]))
        return verdicts

    @property
    def passed(self) -> bool:
        return all(verdict.outcome == "passed" for verdict in self.verdicts)

    def metrics(self, *samples: Sample) -> list[Metric]:
        """List the metrics worth showing side by side for these samples, the gates' among them."""
        most = min(sample.fewest_trials for sample in samples)
        keys = number_keys(trial for sample in samples for trial in sample.trials)
        metrics = [MEAN, Metric("pass@"), *pass_metrics(most)]
        metrics += [Metric("mean", key) for key in keys]
        if "cost" in keys:
            metrics.append(Metric("sum", "cost"))
        metrics += [gate.metric for gate in self.gates if gate.metric.k <= most]
        return list(dict.fromkeys(metrics))

    def _check_trial_counts(self, baselines: list[Sample]) -> None:
        for gate in self.gates:
            sides = [(sample, "") for sample in self._gated]
            sides += [(sample, " in the baseline") for sample in baselines if gate.delta]
            for sample, where in sides:
                if gate.metric.k > sample.fewest_trials:
                    raise ConfigError(
                        f"the gate '{gate}' needs {gate.metric.k} trials of each task, but"
                        f" {sample.agent} has {sample.fewest_trials}{where}. Lower K, or run"
                        f" with --harbor-trials={gate.metric.k}."
                    )


def pass_metrics(trials: int) -> list[Metric]:
    """List pass@k and pass^k over all of a task's trials. For one, both are the pass rate."""
    return [Metric("pass@", k=trials), Metric("pass^", k=trials)] if trials > 1 else []


def _refuse_biased(summary: Summary, use: str) -> None:
    if summary.biased:
        raise ConfigError(
            f"the job {summary.job_name} ran with --lf or --sw, which pick trials by their earlier"
            f" outcome, so it cannot be {use}. Use a full run; --harbor-reuse keeps scored trials."
        )
