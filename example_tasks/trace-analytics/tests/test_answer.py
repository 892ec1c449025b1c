import json
from pathlib import Path


def test_three_costliest_models():
    assert json.loads(Path("/app/answer.json").read_text()) == [
        {"model": "osprey-think", "cost_usd": 101.59},
        {"model": "kestrel-code", "cost_usd": 84.17},
        {"model": "finch-2", "cost_usd": 68.79},
    ]
