"""What the end of a test's call means for a test that counts as a trial."""

import pytest
from _pytest.python import pytest_pyfunc_call

from pytest_harbor.plugin.counting import _outcome


async def _needs_a_plugin():
    pass


@pytest.mark.parametrize(
    ("function", "status"), [(_needs_a_plugin, "error"), (lambda: pytest.fail("no"), "failed")]
)
def test_an_async_test_that_never_ran_is_no_score(request, function, status):
    item = pytest.Function.from_parent(request.node.parent, name="it", callobj=function)
    call = pytest.CallInfo.from_call(lambda: pytest_pyfunc_call(item), "call")
    assert _outcome(pytest.TestReport.from_item_and_call(item, call), call).status == status
