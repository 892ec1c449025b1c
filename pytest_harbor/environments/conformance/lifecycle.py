"""Checks how environments start and stop."""

from pytest_harbor.environments.conformance.rig import Rig, output, raises
from pytest_harbor.errors import BuildError, TaskError, TrialError


def check_each_environment_is_fresh_and_ends_when_stopped(rig: Rig) -> None:
    trace = rig.remote()
    output(rig.env, f"touch {trace}")
    second = rig.start(rig.env.spec)
    output(second, f"test ! -e {trace}")
    second.stop()
    second.stop()
    with raises(TrialError):
        second.exec(":")
    output(rig.env, f"test -e {trace}")


def check_a_prebuilt_image_gets_the_tasks_working_directory(rig: Rig) -> None:
    env = rig.start(rig.spec('workdir = "/not/there yet"'))
    assert env.workdir == output(env, "pwd") == "/not/there yet"


def check_the_images_user_is_the_default_and_root_is_at_hand(rig: Rig) -> None:
    env = rig.start(rig.spec("", "USER nobody"))
    assert output(env, "id -un") == "nobody"
    assert env.exec_as_root("id -u") == "0\n"
    env.write_file("/root/file", b"text")
    with env.open_file("/root/file") as (header, _):
        assert header.size == 4
    assert env.exec_as_root("stat -c %u /root/file") == "0\n"


def check_a_failed_build_is_a_build_error(rig: Rig) -> None:
    with raises(BuildError):
        rig.start(rig.spec("", "RUN exit 3"))


def check_image_identity_follows_the_build_context(rig: Rig) -> None:
    one, same, other = (rig.spec("", f"ENV V={value}") for value in "aab")
    identity = rig.provider.image_identity
    assert identity(one) == identity(same) != identity(other)


def check_the_only_service_is_main(rig: Rig) -> None:
    assert rig.env.service("main").exec("echo $FROM_IMAGE").stdout == "image\n"
    with raises(TaskError):
        rig.env.service("other")
