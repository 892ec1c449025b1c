"""Masking secrets in text, bytes and streams."""

import json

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
