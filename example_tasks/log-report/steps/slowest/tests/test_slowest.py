import pytest

LOG = ["GET /z 200 95", "GET /m 200 1000", "", "GET /a 500 95", "PUT /m 200 3", "GET /b 200 0"]
RANKING = ["/m 1000", "/a 95", "/z 95", "/b 0"]


@pytest.mark.parametrize("count", [0, 1, 3, 10])
def test_slowest_paths(report, count):
    assert report(LOG, "--slowest", str(count)) == RANKING[:count]
