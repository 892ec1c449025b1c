#!/bin/bash
# These flags keep out any module, configuration or conftest.py that the agent left behind.
if python3 -I -m pytest -c /dev/null --rootdir=/tests --confcutdir=/tests --tb=short /tests; then
    echo 1 >/logs/verifier/reward.txt
else
    echo 0 >/logs/verifier/reward.txt
fi
