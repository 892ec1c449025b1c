"""Namespaces that are missing, full or choosy."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from kube import ON_CLUSTER, REGISTRY, kubectl, make_namespace

from project import wait_until
from pytest_harbor import errors
from pytest_harbor.environments.conformance import Rig
from pytest_harbor.environments.conformance.rig import output
from pytest_harbor.environments.kubernetes import pod

NO_NETWORK = 'network_mode = "no-network"\n'


@pytest.fixture
def rig(tmp_path):
    """In a namespace of its own."""
    name = tmp_path.name.replace("_", "-")
    make_namespace(name)
    with Rig(tmp_path, "kubernetes", REGISTRY | {"namespace": name}) as rig:
        yield rig


def limit_containers(rig, **limits):
    spec = {"limits": [{"type": "Container", **limits}]}
    rig.provider.cluster.call("POST", "limitranges", {"metadata": {"name": "it"}, "spec": spec})


def test_a_full_quota_is_waited_for_even_if_only_the_guard_is_too_much(rig, monkeypatch, capsys):
    monkeypatch.setattr(pod, "_ANNOUNCE_AFTER_SEC", 0)
    call, hard = rig.provider.cluster.call, {"requests.cpu": "200m"}
    call("POST", "resourcequotas", {"metadata": {"name": "it"}, "spec": {"hard": hard}})

    def use(cpu):  # The testbed has no controller that would count.
        status = {"hard": hard, "used": {"requests.cpu": cpu}}
        call("PATCH", "resourcequotas/it/status", {"status": status})

    use("100m")
    rig.provider.image(rig.spec())
    with pytest.raises(errors.EnvironmentStartTimeoutError, match="exceeded quota: it"):
        rig.start(rig.spec("cpus = 0.2\nbuild_timeout_sec = 3"))
    capsys.readouterr()

    with ThreadPoolExecutor() as pool:
        starting = pool.submit(rig.start, rig.spec(f"{NO_NETWORK}cpus = 0.1"))
        wait_until(lambda: starting.done() or "exceeded quota" in capsys.readouterr().out, 300)
        use("0")
        assert output(starting.result(), "echo up") == "up"


def test_the_guard_takes_the_size_that_a_limit_range_asks_for(rig):
    limit_containers(rig, min={"cpu": "100m", "memory": "64Mi"})

    env = rig.start(rig.spec(NO_NETWORK))

    namespace = f"--namespace={rig.provider.cluster.namespace}"
    made = json.loads(kubectl("get", "pod", env.pod.name, namespace, "--output=json"))["spec"]
    assert made["initContainers"][0]["resources"]["requests"] == {"cpu": "100m", "memory": "64Mi"}


def test_a_task_that_is_too_large_is_not_blamed_on_the_guard(rig):
    limit_containers(rig, max={"cpu": "1"})

    with pytest.raises(errors.EngineError, match="maximum cpu usage per Container is 1"):
        rig.start(rig.spec(f"{NO_NETWORK}cpus = 2"))


@pytest.mark.parametrize(
    ("name", "cause"), [("typo", "has no namespace typo"), ("restricted", "as root*=baseline")]
)
def test_a_namespace_in_which_nothing_can_run_is_a_usage_error(project, name, cause):
    if name == "restricted":
        make_namespace(name)
        kubectl("label", "namespace", name, "pod-security.kubernetes.io/enforce=restricted")
    project.task()

    run = project.run(f"--harbor-env-option=namespace={name}", *ON_CLUSTER)

    assert run.ret == pytest.ExitCode.USAGE_ERROR
    run.stderr.fnmatch_lines([f"*{cause}*--harbor-env-option=namespace=NAME*"])
