"""Writing a container's archive to the host."""

import io
import os
import tarfile
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_harbor.environments.unpacking import Allowance, Download
from pytest_harbor.errors import DownloadLimitError
from pytest_harbor.masking import Secrets
from pytest_harbor.tasks import files

names = st.lists(st.sampled_from(["a", "b", "..", ".", ""]), max_size=4).map("/".join)
kinds = st.sampled_from([tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE])


def unpack(members, target, **options):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, kind, link in [("", tarfile.DIRTYPE, ""), *members]:
            member = tarfile.TarInfo(f"top/{name}")
            member.type, member.linkname = kind, link
            archive.addfile(member)
    buffer.seek(0)
    with tarfile.open(fileobj=buffer, mode="r|") as archive:
        Download(target, Secrets(), **options).unpack(archive.next(), archive)


@given(st.lists(st.tuples(names, kinds, names), max_size=8))
def test_no_archive_writes_or_points_outside_its_folder(members):
    with tempfile.TemporaryDirectory() as scratch:
        target = Path(scratch, "x/y/z/target").resolve()

        unpack(members, target)

        for path in files.walk(Path(scratch).resolve()):
            assert path in target.parents or Path(os.path.realpath(path)).is_relative_to(target)


def test_excludes_and_the_file_limit(tmp_path):
    paths = ["a.o", "src/a.o", "src/a.c", "cache/x", "src/cache/y", "top.txt", "src/top.txt"]
    members = [(name, tarfile.REGTYPE, "") for name in paths]
    members.insert(0, ("src", tarfile.DIRTYPE, ""))

    unpack(members, tmp_path / "out", exclude=["*.o", "cache/", "./top.txt"])

    assert sorted(path.name for path in tmp_path.glob("out/**/*")) == ["a.c", "src", "top.txt"]
    with pytest.raises(DownloadLimitError):
        unpack(members, tmp_path / "more", allowance=Allowance(files=3))
