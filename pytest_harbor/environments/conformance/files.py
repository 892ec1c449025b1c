"""Checks uploads and downloads."""

from pytest_harbor.environments.conformance.rig import SECRET, Rig, output, raises


def check_a_file_makes_the_round_trip(rig: Rig) -> None:
    here, there = rig.scratch(), f"{rig.remote()}/new folder/Grüße 'x'"
    content = bytes(range(256)) * 5000
    (here / "sent").write_bytes(content)
    rig.env.upload_file(here / "sent", there)
    rig.env.download_file(there, here / "new/back")
    assert (here / "new/back").read_bytes() == content


def check_a_file_never_replaces_a_folder(rig: Rig) -> None:
    here, there = rig.scratch(), rig.remote()
    output(rig.env, f"mkdir -p {there}/kept; ln -s {there} {there}.link")
    for name, target in {"a": there, "b": f"{there}/", "c": f"{there}.link"}.items():
        (here / name).touch()
        rig.env.upload_file(here / name, target)
    (here / "kept").touch()
    with raises(IsADirectoryError):
        rig.env.upload_file(here / "kept", there)
    with raises(IsADirectoryError):
        rig.env.write_file(there, b"")
    assert output(rig.env, f"ls -p {there}").split() == ["a", "b", "c", "kept/"]


def check_an_uploaded_folder_is_merged_and_belongs_to_root(rig: Rig) -> None:
    here, there = rig.scratch(), rig.remote()
    (here / "empty").mkdir()
    (here / ".run").write_bytes(b"#!/bin/sh\necho ran")
    (here / ".run").chmod(0o700)
    (here / "link").symlink_to(".run")
    output(rig.env, f"mkdir -m 777 {there}; cd {there}; touch old .run")
    rig.env.upload_dir(here, there)
    seen = output(rig.env, f"cd {there}; ls; ./link; readlink link; stat -c %u:%a .run .", "guest")
    assert seen.split() == ["empty", "link", "old", "ran", ".run", "0:755", "0:777"]


def check_an_upload_follows_a_linked_folder(rig: Rig) -> None:
    there = rig.remote()
    output(rig.env, f"mkdir -p {there}/real; ln -s {there}/real {there}/link")
    rig.env.write_file(f"{there}/link/file", b"text")
    assert output(rig.env, f"cat {there}/real/file") == "text"


def check_a_downloaded_folder_is_merged_without_links_that_leave_it(rig: Rig) -> None:
    here, there = rig.scratch(), rig.remote()
    (here / "old").touch()
    output(
        rig.env,
        f"mkdir -p {there}/sub; cd {there}; echo text >sub/file; chmod 600 sub/file;"
        " ln -s sub/file inside; ln -s /etc/hostname outside; ln -s ../up up; mkfifo pipe",
    )
    rig.env.download_dir(there, here)
    assert sorted(path.name for path in here.iterdir()) == ["inside", "old", "sub"]
    assert (here / "inside").read_bytes() == b"text\n"


def check_a_link_is_seen_as_a_link_and_followed_in_the_container(rig: Rig) -> None:
    here, there = rig.scratch(), rig.remote()
    output(rig.env, f"echo text >{there}; ln -s {there} {there}.link")
    with rig.env.open_file(f"{there}.link") as (header, content):
        assert header.issym()
        assert content is None
    rig.env.download_file(f"{there}.link", here / "file")
    assert (here / "file").read_bytes() == b"text\n"


def check_a_missing_path_is_not_found(rig: Rig) -> None:
    for path in (rig.remote(), f"{rig.remote()}/file", "/etc/passwd/file"):
        with raises(FileNotFoundError):
            rig.env.download_file(path, rig.scratch() / "file")


def check_secrets_are_masked_on_the_way_out(rig: Rig) -> None:
    here, there = rig.scratch(), rig.remote()
    rig.env.write_file(there, f"key={SECRET}".encode())
    rig.env.download_file(there, here / "file")
    assert (here / "file").read_bytes() == b"key=[masked]"


def check_replaced_folders_are_empty_whatever_was_there(rig: Rig) -> None:
    there = rig.remote()
    output(rig.env, f"mkdir -p {there}/{{full,kept}}; cd {there}; touch {{full,kept}}/.x file")
    output(rig.env, f"ln -s kept {there}/link; chown guest {there}/full")
    names = ("full", "file", "link", "new")
    rig.env.replace_dirs({f"{there}/{name}": 0o750 for name in names})
    assert output(rig.env, f"cd {there}; find . -mindepth 2") == "./kept/.x"
    kinds = output(rig.env, f"cd {there}; stat -c %F:%u:%a {' '.join(names)}")
    assert kinds.split() == ["directory:0:750"] * len(names)
