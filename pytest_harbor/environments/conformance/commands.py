"""Checks how a provider runs commands."""

from pytest_harbor.environments import processes
from pytest_harbor.environments.conformance.rig import Rig, output, raises
from pytest_harbor.environments.container import ExecResult
from pytest_harbor.errors import ContainerDiedError, ExecTimeoutError


def check_streams_and_exit_code_are_kept_apart(rig: Rig) -> None:
    assert rig.env.exec("echo out; printf err >&2; exit 7") == ExecResult(7, "out\n", "err")
    assert rig.env.exec(":") == ExecResult(0, "", "")


def check_commands_run_in_bash_with_no_input(rig: Rig) -> None:
    assert output(rig.env, "cat; [[ -t 1 ]] || echo ${BASH_VERSION:+bash}") == "bash"


def check_output_may_be_long_or_not_text(rig: Rig) -> None:
    done = rig.env.exec(r"head -c 3000000 /dev/zero | tr '\0' x; printf '\377Grüße'")
    assert (len(done.stdout), done.stdout[-7:]) == (3_000_006, "x\ufffdGrüße")


def check_the_working_directory_is_the_images_unless_given(rig: Rig) -> None:
    assert rig.env.workdir == "/app"
    assert output(rig.env, "mkdir -p 'a b'; pwd") == "/app"
    assert rig.env.exec("pwd", cwd="a b").stdout == "/app/a b\n"


def check_variables_come_from_image_task_and_call(rig: Rig) -> None:
    show = 'printf %s "$FROM_IMAGE|$FROM_TASK|$ODD"'
    odd = "-'\"$(exit)` é\n="
    assert rig.env.exec(show, env={"ODD": odd, "FROM_IMAGE": "own"}).stdout == f"own|a $b|{odd}"
    assert rig.env.exec(show).stdout == "image|a $b|"


def check_a_user_is_a_name_or_a_number(rig: Rig) -> None:
    assert output(rig.env, "id -u") == "0"
    assert output(rig.env, "id -u; echo $HOME $FROM_IMAGE", "guest") == "1234\n/home/guest image"
    assert output(rig.env, "id -un", "1234") == "guest"


def check_a_missing_user_is_an_error_and_no_exit_code(rig: Rig) -> None:
    try:
        outcome = str(rig.env.exec(":", user="zed"))
    except ContainerDiedError as error:
        outcome = str(error)
    expected = str(rig.env.spec.missing_user("zed"))
    assert outcome == expected, f"run_command should raise spec.missing_user(name), not {outcome}"


def check_a_server_outlives_its_command(rig: Rig) -> None:
    pid = output(rig.env, "sleep 600 >/dev/null 2>&1 & echo $!")
    assert _is_alive(rig, pid)


def check_a_timeout_kills_what_the_command_started_and_no_more(rig: Rig) -> None:
    note = rig.remote()
    bystander = output(rig.env, "sleep 600 >/dev/null 2>&1 & echo $!")
    for seconds in (1, 5, 25):  # Until the provider was quick enough to start the command.
        with raises(ExecTimeoutError):
            rig.env.exec(f"setsid sleep 600 & echo $! >{note}; wait", timeout_sec=seconds)
        if detached := rig.env.exec(f"cat {note}").stdout.strip():
            break
    assert detached
    assert not _is_alive(rig, detached)
    assert _is_alive(rig, bystander)


def check_the_agents_processes_can_be_found_and_killed(rig: Rig) -> None:
    pid = output(
        rig.env, f"{processes.AS_AGENT}setsid sleep 600 >/dev/null 2>&1 & echo $!", "guest"
    )
    assert rig.env.kill_marked(processes.OF_AGENT, "guest")
    assert not _is_alive(rig, pid)


def check_a_pipe_carries_any_bytes_both_ways_until_its_script_ends(rig: Rig) -> None:
    long = bytes(range(256)) * 100
    pipe = rig.env.open_pipe(f'read -r; echo "$UID $REPLY"; echo no >&2; head -c {len(long)}')
    try:
        pipe.send(b"hello\n")
        assert pipe.readline() == b"0 hello\n"
        pipe.send(long)
        assert pipe.readall() == long
    finally:
        pipe.hang_up()


def _is_alive(rig: Rig, pid: str) -> bool:
    return rig.env.exec(f"grep -q '^State:.[^Z]' /proc/{pid}/status").return_code == 0
