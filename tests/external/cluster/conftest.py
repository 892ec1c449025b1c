import pytest
from kube import REGISTRY

from provider_suite import OWN_ADDRESS, require_testbed
from pytest_harbor.environments.conformance import Rig


@pytest.fixture(autouse=True, scope="session")
def _testbed():
    require_testbed("cluster")


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rig")
    with Rig(folder, "kubernetes", REGISTRY, own_address=OWN_ADDRESS) as rig:
        yield rig
