"""Sends the calls of a verifier that asks a model, its judge, through the gateway."""

import os
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

from pytest_harbor import limits
from pytest_harbor.context import RunContext, name_in, required_names
from pytest_harbor.environments.container import Container
from pytest_harbor.environments.deadline import within
from pytest_harbor.errors import TrialError
from pytest_harbor.gateway.faults import AgentUnusableError, ReplayError, unanswered
from pytest_harbor.gateway.terms import ModelUse, Terms
from pytest_harbor.gateway.upstreams import VENDORS, Upstream, Vendor
from pytest_harbor.tasks.step import Step


def key_variables(step: Step) -> dict[str, Vendor]:
    """Return the entries of a verifier's `env` that ask the host for a model's key."""
    return {
        name: vendor
        for name, value in step.verifier.env.items()
        for vendor in VENDORS.values()
        if (source := name_in(value)) and vendor.keys.keys() & {name, source}
    }


def verifier_env(step: Step, host: RunContext, models: ModelUse) -> dict[str, str]:
    """Return a verifier's `env`, not filled in. In a replay, its judge needs no key of the host."""
    env = dict(step.verifier.env)
    if recording := models.recording(step.name, "verifier"):
        for name, vendor in key_variables(step).items():
            # With a default, the recorded verifier may have done without a judge.
            is_needed = recording.is_file() or required_names({name: env[name]})
            if is_needed and not host.variables.peek(env[name]):
                env[name] = vendor.stand_in
    return env


def has_judge(step: Step, host: RunContext) -> bool:
    """Tell whether a step's verifier is given a key for a model."""
    if host.settings.replay and key_variables(step):
        return True
    given = {name: host.variables.peek(value) or "" for name, value in step.verifier.env.items()}
    return any(_key_in(given, step, vendor) for vendor in VENDORS.values())


@dataclass(frozen=True)
class Judge:
    """Serves one run of a verifier."""

    step: Step
    container: Container
    #: The verifier's variables, filled in.
    env: Mapping[str, str]
    models: ModelUse
    #: The folder on the host that takes the recording.
    logs: Path

    def run(self, script: Callable[[Mapping[str, str]], int], limit: float, late: Exception) -> int:
        """Run `script` as `within` does, with the variables, in which a key has become a token."""
        vendors = [each for each in VENDORS.values() if _key_in(self.env, self.step, each)]
        upstreams = [*filter(None, map(self._upstream, vendors))] if self.models.has_gateway else []
        recording = self.models.recording(self.step.name, "verifier")
        if vendors:
            self.models.judge_costs.append(0 if len(upstreams) == len(vendors) else None)
        if recording and len(upstreams) < len(vendors):
            raise ReplayError(
                "the verifier's judge goes around the gateway, so it cannot be replayed. Have it"
                " take its base URL from the provider's variable, and set none in [verifier.env]."
            )
        if not upstreams:
            return within(limit, lambda: script(self.env), late)
        from pytest_harbor.gateway.access import Gateway  # It takes a second, and few need it.

        terms = Terms(
            job_folder=self.models.job_folder,
            allows_web=self.step.verifier.network.mode == "public",
            job_budget=self.models.judge_budget,
            recording=recording,
            is_judge=True,
        )
        with closing(Gateway(upstreams)) as gateway:
            try:
                with gateway.phase(terms):
                    # Whoever took the port of a relay that has died could answer for the judge.
                    gateway.connect(self.container, restarts=0)
                    return gateway.run(lambda: script(gateway.variables(self.env)), limit, late)
            except AgentUnusableError as error:  # The agent's other tasks may need no judge.
                raise TrialError(f"the verifier's judge cannot work: {error}") from None
            finally:
                if calls := gateway.calls:
                    calls.recorder.publish(self.logs)
                    self.models.judge_costs.extend(each.cost_usd for each in calls.usage)
                    if fault := unanswered(calls.outcomes):
                        self.models.judge_faults.append(fault)

    def _upstream(self, vendor: Vendor) -> Upstream | None:
        """Return the host's upstream with the verifier's key, if that would follow our URL.

        A task never chooses the upstream, since the gateway calls that from the host.
        """
        upstream = Upstream.of(vendor, {})
        name, key = _key_in(self.env, self.step, vendor) or ("", "")
        if key not in _keys_of_host(vendor):
            upstream = replace(upstream, key=key, key_variable=name)
        stated = (self.env.get(name, "").removesuffix(end) for name, end in vendor.urls.items())
        has_own = {url.rstrip("/") for url in stated} - {"", upstream.url, vendor.default_url}
        return None if has_own or self._spells_out(vendor) else upstream

    def _spells_out(self, vendor: Vendor) -> bool:
        """Tell whether a test names the vendor's host and no variable. A token would go there."""
        host = str(urlsplit(vendor.default_url).hostname)
        for path in (path for folder in self.step.verifier.tests for path in folder.rglob("*")):
            with suppress(OSError):
                if path.is_file() and path.stat().st_size < limits.MIB:
                    text = path.read_text("utf-8", errors="replace")
                    if host in text and not any(name in text for name in vendor.urls):
                        return True
        return False


def _key_in(env: Mapping[str, str], step: Step, vendor: Vendor) -> tuple[str, str] | None:
    """Find the name and value of a verifier's key. One that the task spells out is a dummy."""
    for name, asked in key_variables(step).items():
        key, source = env.get(name, "").strip(), name_in(step.verifier.env[name]) or ""
        if asked is vendor and key and key in (os.environ.get(source, "").strip(), vendor.stand_in):
            return name, key
    of_host = _keys_of_host(vendor)
    return next(((name, key.strip()) for name, key in env.items() if key.strip() in of_host), None)


def _keys_of_host(vendor: Vendor) -> set[str]:
    return {os.environ.get(name, "").strip() for name in vendor.keys} - {""}
