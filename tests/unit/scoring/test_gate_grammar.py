import re
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_harbor.errors import ConfigError
from pytest_harbor.scoring.gates import parse_gate, parse_gates


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("mean>=0.8", "mean>=0.8"),
        ("  Each  PASS@3 > .5\r\n", "each pass@3>.5"),
        ("pass^10==1", "pass^10==1"),
        ("sum( cost )<=1e2", "sum(cost)<=1e2"),
        ("mean(Tests passed)>=+3", "mean(Tests passed)>=+3"),
        ("mean(p<0.5)>0", "mean(p<0.5)>0"),
        ("delta(mean(tool_calls))<0", "delta(tool_calls)<0"),
        ("delta(mean(mean))<0", "delta(mean(mean))<0"),
        ("each delta( pass@2 ) >= -0.1", "each delta(pass@2)>=-0.1"),
        ("Delta(SUM(cost))<0", "delta(sum(cost))<0"),
        ("No-Regression", "no-regression"),
    ],
)
def test_a_gate_has_one_spelling(text, shown):
    assert str(parse_gate(text)) == shown
    assert parse_gate(shown) == parse_gate(text)


@pytest.mark.parametrize(
    "text",
    [
        *["", ">=1", "maen>=1", "cost<5", "mean=1", "mean=>1", "mean!=1", "mean>>1", "mean>="],
        *["mean>=80%", "mean>=0,8", "mean>=nan", "mean<inf", "mean>=1/2", "mean<1e999999999"],
        *["pass@0>=1", "pass@k>=1", "pass@1.5>=1", "mean()>0", "sum>0", "0<mean<1"],
        *["delta(delta(mean))>0", "delta(pass@0)>0", "delta()>0", "each no-regression"],
        *["mean>=0.5 and pass@1>=0.5", "mean>=\u0661"],
    ],
)
def test_a_malformed_gate_is_refused_by_name(text):
    with pytest.raises(ConfigError, match=re.escape(repr(text))):
        parse_gate(text)


@pytest.mark.parametrize(
    ("left_by_the_shell", "subject"),
    [("pass@3", "pass@3"), ("each", "each mean"), ("each mean", "each mean")],
)
def test_an_unquoted_gate_gets_a_hint(left_by_the_shell, subject):
    with pytest.raises(ConfigError, match=f"quotes: '{subject}>=0.8'"):
        parse_gate(left_by_the_shell)


def test_a_repeated_gate_counts_once():
    assert len(parse_gates(["mean>=1", "mean >= 1", "mean>1"])) == 2


PIECES = ["each ", "delta(", "mean", "sum(", "mean(", "pass@", "2", ")", ">=", "<", "-.5", "é", " "]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=6), st.sampled_from(["", ">=1", ")<0"]))
def test_any_text_is_refused_or_survives_printing(pieces, ending):
    gate = None
    with suppress(ConfigError):
        gate = parse_gate("".join(pieces) + ending)
    assert gate is None or parse_gate(str(gate)) == gate


@pytest.mark.parametrize("page", ["gates.md", "ci.md"])
def test_the_gates_in_the_docs_are_valid(page):
    text = (Path(__file__).parents[3] / "docs" / page).read_text(encoding="utf-8")
    assert parse_gates(
        quoted or bare for quoted, bare in re.findall(r"-gate=(?:'(.+?)'|([\w-]+))", text)
    )
