"""Masking secrets in text, bytes and streams."""

import base64
import html
import json
import os
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote, urlencode
from xml.sax import saxutils

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_harbor.masking import Secrets


@given(st.lists(st.text("ab", min_size=6, max_size=9), max_size=3), st.lists(st.text("abc")))
def test_chunk_borders_make_no_difference_to_masking(values, chunks):
    secrets = Secrets()
    for value in values:
        secrets.add("NAME", value)

    masked = b"".join(secrets.mask_stream(chunk.encode() for chunk in chunks)).decode()

    assert masked == secrets.mask("".join(chunks))
    assert not any(value in masked for value in values)


@given(st.text(st.characters(categories=["L", "Po"]), min_size=3), st.integers(10**6, 10**9))
def test_masking_keeps_json_valid(text, number):
    secret, secrets = f"sk-{text}", Secrets()
    for value in (secret, str(number), json.dumps({"key": secret})):
        secrets.add("KEY", value)
    document = json.dumps([f"a {secret} b", number, number * 10, {"key": secret}])

    assert json.loads(secrets.mask(document))[0] == "a [masked] b"


def test_each_line_of_a_key_file_is_masked():
    secrets = Secrets()
    secrets.add("KEY", "a" * 20 + "\n" + "b" * 20)

    assert secrets.mask("a" * 20 + " " + "b" * 20) == "[masked] [masked]"


AWKWARD = [
    "Zq1'Zq2''Zq3'",
    'Zq1"Zq2$Zq3`Zq4\\Zq5',
    "#Zq1 Zq2!*?[Zq3]{Zq4,}(Zq5)<>&|;^=~Zq6:~%+/@#Zq7",
    "Zq1\nZq2\tZq3'\\\x1bZq4\x01Zq5",
    "Zq1é€Zq2'Zq3",
    "Zq1é\tZq2\udcffZq3",
]


def knowing(value):
    secrets = Secrets()
    secrets.add("KEY", value)
    return secrets


@pytest.mark.parametrize("value", AWKWARD, ids=ascii)
@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
@pytest.mark.parametrize("shell", ["bash", "sh"])
def test_a_secret_is_masked_as_a_real_shell_prints_it(shell, locale, value):
    script = 'set; export -p; set -x; : "$KEY" "a $KEY b"; COPY=$KEY'
    if shell == "bash":
        script += '; printf "%q\\n" "$KEY" "a$KEY"; declare -p KEY; set +x; echo "${KEY@Q}"'
    done = subprocess.run(
        [shutil.which(shell), "-c", script],
        env={"KEY": value, "LC_ALL": locale},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        check=False,
    )
    masked = knowing(value).mask_bytes(done.stdout)

    assert done.stdout.count(b"Zq1") >= 5
    assert b"Zq" not in masked
    assert "Zq" not in knowing(value).mask(json.dumps(os.fsdecode(done.stdout)))


@pytest.mark.parametrize("value", AWKWARD[:-1], ids=ascii)
@pytest.mark.parametrize(
    "spell",
    [
        quote,
        lambda value: urlencode({"key": value}),
        html.escape,
        saxutils.escape,
        shlex.quote,
        lambda value: repr(value.encode()),
        lambda value: json.dumps(json.dumps(value)),
        lambda value: value.replace("'", "''"),
    ],
)
def test_a_secret_is_masked_as_libraries_escape_it(spell, value):
    assert "Zq" not in knowing(value).mask(spell(value))


@pytest.mark.parametrize("user", ["a:", "ab:", "abc:"])
def test_a_password_is_masked_in_a_basic_authorization_header(user):
    header = base64.b64encode(f"{user}correct-horse-battery".encode()).decode()

    before, after = knowing("correct-horse-battery").mask(header).split("[masked]")

    assert len(before) <= 6
    assert len(after.rstrip("=")) <= 1


def test_no_value_is_lost_when_threads_add_at_once():
    secrets, values = Secrets(), [f"value-{number:04}" for number in range(200)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda value: secrets.add("KEY", value), values))
    finally:
        sys.setswitchinterval(interval)

    assert set(map(secrets.mask, values)) == {"[masked]"}
