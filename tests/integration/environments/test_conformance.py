import pytest

from project import docker
from pytest_harbor.environments.conformance import CHECKS, NETWORK_CHECKS, Rig, network
from pytest_harbor.errors import CannotRunError


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    gateway = docker("network", "inspect", "bridge", "-f", "{{(index .IPAM.Config 0).Gateway}}")
    with Rig(tmp_path_factory.mktemp("rig"), "docker", own_address=gateway.strip()) as rig:
        yield rig


@pytest.mark.parametrize("check", CHECKS + NETWORK_CHECKS)
def test_docker_conforms(check, rig):
    check(rig)


def test_no_network_must_be_enforced_or_refused(rig, monkeypatch):
    check = network.check_no_network_holds_from_the_start
    assert check in CHECKS
    create, public = rig.provider.create, rig.env.spec

    def refuse(spec):
        raise CannotRunError("no firewall")

    monkeypatch.setattr(rig.provider, "create", lambda spec: create(public))
    with pytest.raises(AssertionError, match="neither enforced nor refused"):
        check(rig)
    monkeypatch.setattr(rig, "own_address", None)
    with pytest.raises(AssertionError, match="own_address"):
        check(rig)
    monkeypatch.setattr(rig.provider, "create", refuse)
    check(rig)


def test_a_list_is_no_command_and_a_folder_no_file(rig, tmp_path):
    with pytest.raises(TypeError, match="one string, not list"):
        rig.env.exec(["ls", "/"])
    with pytest.raises(IsADirectoryError, match="use upload_dir"):
        rig.env.upload_file(tmp_path, rig.remote())
