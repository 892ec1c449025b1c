"""Sends the calls of a verifier that asks a model, its judge, through the gateway."""

import os
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from pytest_harbor import limits
from pytest_harbor.context import RunContext
from pytest_harbor.environments.container import Container
from pytest_harbor.environments.deadline import within
from pytest_harbor.errors import TrialError
from pytest_harbor.gateway.faults import AgentUnusableError
from pytest_harbor.gateway.terms import ModelUse, Terms
from pytest_harbor.gateway.upstreams import VENDORS, Upstream, Vendor
from pytest_harbor.tasks.step import Step


def has_judge(step: Step, host: RunContext) -> bool:
    """Tell whether a step's verifier is given the host's key for a model."""
    given = {name: host.variables.peek(value) or "" for name, value in step.verifier.env.items()}
    return any(_holds_key(given, vendor) for vendor in VENDORS.values())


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
        found = map(self._upstream, VENDORS.values()) if self.models.has_gateway else ()
        if not (upstreams := list(filter(None, found))):
            return within(limit, lambda: script(self.env), late)
        from pytest_harbor.gateway.access import Gateway  # It takes a second, and few need it.

        terms = Terms(
            job_folder=self.models.job_folder,
            allows_web=self.step.verifier.network.mode == "public",
            job_budget=self.models.judge_budget,
            recording=self.models.recording(self.step.name, "verifier"),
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

    def _upstream(self, vendor: Vendor) -> Upstream | None:
        """Return the host's upstream, if the verifier has its key and would follow our URL.

        A task never chooses the upstream, since the gateway calls that from the host.
        """
        if not _holds_key(self.env, vendor):
            return None
        upstream = Upstream.of(vendor, {})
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


def _holds_key(env: Mapping[str, str], vendor: Vendor) -> bool:
    keys = {os.environ.get(name, "").strip() for name in vendor.keys} - {""}
    return not keys.isdisjoint(map(str.strip, env.values()))
