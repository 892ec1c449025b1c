"""Every step runs these tests, so a later step cannot break what the first one built."""


def test_statuses_are_counted_in_order(report):
    log = ["GET /a 503 9", "GET /b 200 1", "", "PUT /a 503 7", "GET /c 301 4", "GET /a 503 9"]
    assert report(log) == ["200 1", "301 1", "503 3"]


def test_empty_log(report):
    assert report([]) == []
