"""An unknown key is refused if it may have been meant as a safeguard, and else only reported."""

import pytest

from cases import TOML, Case, write
from pytest_harbor.errors import TaskError
from pytest_harbor.tasks.task import Task

SEPARATE = '[verifier]\nenvironment_mode = "separate"\n'


def load(folder, toml):
    return Task.load(write(Case("task", "format", "", {TOML: toml}), folder))


@pytest.mark.parametrize(
    ("toml", "meant"),
    [
        ('[verifier]\nenviroment_mode = "separate"', "environment_mode"),
        ('[verifier]\nenvironmentMode = "separate"', "environment_mode"),
        ('[verifier]\nmode = "separate"', "environment_mode"),
        ("[verifier]\nisolated = true", "environment_mode"),
        ("[verifier]\nseparate_container = true", "environment_mode"),
        ('[agent]\nenvironment_mode = "separate"', "environment_mode"),
        ('[metadata]\nenvironment_mode = "separate"', "environment_mode"),
        ('[verifier.enviroment]\ndocker_image = "a"', "a table"),
        ('[agent]\nusername = "a"', "user"),
        ('[agent]\nUser = "a"', "user"),
        ('[agent]\nusser = "a"', "user"),
        ('[agent]\nrun_as = "a"', "user"),
        ('[environment]\nuser = "a"', "user"),
        ('[verifier.env]\nuser = "a"', "user"),
        ('[[steps]]\nname = "a"\nuser = "a"', "user"),
        ("[agent]\ntimeout = 5", "a timeout"),
        ("[agent]\ntimout_sec = 5", "a timeout"),
        ("[verifier]\ntimeout_seconds = 5", "a timeout"),
        ("timeout_sec = 5", "a timeout"),
        ("[environment]\nbuild_timeout = 5", "a timeout"),
        ("[verifer]\ntimeout_sec = 5", "a timeout"),
        ('[Agent]\nuser = "a"', "user"),
        ("[enviroment]\ncpus = 1", "a table"),
        ('[[step]]\nname = "a"', "a table"),
        ('[environment.health_check]\ncommand = "true"', "a table"),
        ("[sandbox]\nnetwork = false", "a network setting"),
        ('[environment.env]\nnetwork_mode = "no-network"', "a network setting"),
        ("[metadata]\nallow_internet = false", "a network setting"),
        ('[[steps]]\nname = "a"\nmin_rewards = 1', "a setting that decides"),
        (SEPARATE + 'artifacts = ["/a"]', "artifacts"),
        ("score_range = [0, 9]", "one of our settings"),
        ("[tool.pytest-harbor]\nmay_change = []", "one of our settings"),
    ],
)
def test_a_slip_in_a_safeguard_is_refused(tmp_path, toml, meant):
    with pytest.raises(TaskError, match=f"task.toml: .*It looks like {meant}"):
        load(tmp_path, toml).check()


@pytest.mark.parametrize(
    ("toml", "warnings"),
    [
        ("[agent]\nrun_tests_in_same_shell = false\nsetup_timeout_sec = 5\nuser_agent = 'a'", 3),
        ("[environment]\ngpu = 1\ncustom_docker_compose = true", 2),
        ("[agent]\ntimeout_sec = 5\n[solution]\ntimeout_sec = 5", 1),
        ('[database]\nuser = "a"\ntimeout = 5', 1),
        ('[verifier]\nartifacts = ["/a"]', 1),
        ('[agent.env]\nUSER = "a"', 1),
        ('[metadata]\nuser = "a"\ntimeout_sec = 5\nallow_internet = true', 0),
        ("[metadata]\nallow_internet = false\n[environment]\nallow_internet = false", 0),
    ],
)
def test_a_harmless_key_does_not_stop_a_task(tmp_path, toml, warnings):
    task = load(tmp_path, toml)
    task.check()
    assert len(task.warnings) == warnings
