import pytest

from project import docker
from pytest_harbor.environments.conformance import CHECKS, NETWORK_CHECKS, Rig


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    gateway = docker("network", "inspect", "bridge", "-f", "{{(index .IPAM.Config 0).Gateway}}")
    with Rig(tmp_path_factory.mktemp("rig"), "docker", own_address=gateway.strip()) as rig:
        yield rig


@pytest.mark.parametrize("check", CHECKS + NETWORK_CHECKS)
def test_docker_conforms(check, rig):
    check(rig)
