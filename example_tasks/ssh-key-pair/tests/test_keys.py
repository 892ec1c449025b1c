import base64
import io
import math
import re
import stat
import subprocess
from pathlib import Path

import pytest

PRIVATE = Path("/app/keys/id_rsa")
PUBLIC = Path("/app/keys/id_rsa.pub")


def ssh_keygen(*arguments, stdin=""):
    return subprocess.check_output(["ssh-keygen", *arguments], input=stdin, text=True)


@pytest.mark.parametrize(("path", "mode"), [(PRIVATE, "-rw-------"), (PUBLIC, "-rw-r--r--")])
def test_mode(path, mode):
    assert stat.filemode(path.lstat().st_mode) == mode


def test_private_file_holds_one_openssh_key():
    assert re.fullmatch(
        r"-----BEGIN OPENSSH PRIVATE KEY-----\n"
        r"[A-Za-z0-9+/=\n]+"
        r"-----END OPENSSH PRIVATE KEY-----\n",
        PRIVATE.read_text(),
    )


def test_type_size_and_comment():
    bits, _fingerprint, comment, kind = ssh_keygen("-l", "-f", PUBLIC).split()
    assert (kind, comment) == ("(RSA)", "deploy@example.com")
    assert int(bits) >= 3072


def test_private_key_opens_without_a_passphrase_and_matches_the_public_key():
    assert ssh_keygen("-y", "-P", "", "-f", PRIVATE) == PUBLIC.read_text()


def test_private_key_signs(tmp_path):
    signature = tmp_path / "signature"
    signature.write_text(ssh_keygen("-Y", "sign", "-n", "test", "-f", PRIVATE, stdin="deploy"))
    verdict = ssh_keygen("-Y", "check-novalidate", "-n", "test", "-s", signature, stdin="deploy")
    assert verdict.startswith("Good")


def test_private_numbers_belong_together():
    """OpenSSL signs correctly even with some of them damaged."""
    stream = io.BytesIO(base64.b64decode("".join(PRIVATE.read_text().splitlines()[1:-1])))

    def field():
        return stream.read(int.from_bytes(stream.read(4), "big"))

    assert stream.read(15) == b"openssh-key-v1\0"
    assert [field(), field(), field(), stream.read(4)] == [b"none", b"none", b"", b"\0\0\0\1"]
    assert field() == base64.b64decode(PUBLIC.read_text().split()[1])
    stream.read(12)  # The private part's length, and its two check numbers.
    assert field() == b"ssh-rsa"
    n, e, d, q_inverse, p, q = (int.from_bytes(field(), "big") for _ in range(6))
    assert (p * q, e * d % math.lcm(p - 1, q - 1), q * q_inverse % p) == (n, 1, 1)
