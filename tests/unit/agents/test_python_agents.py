"""A user's Python agent, in whole jobs on the fake environment."""

import json
import os
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from cases import TOML
from fake_environment import FakeEnvironment
from pytest_harbor.agents.hosted.scope import Scope, call_in, capturing
from pytest_harbor.errors import ConfigError, Effect
from pytest_harbor.masking import SECRETS

HEAD = """\
import asyncio, logging, os, subprocess, sys, threading, time
from pytest_harbor import Agent
from fake_environment import ANSWER
seen = []
"""
VARIANTS = """
[tool.pytest-harbor.agents]
a = { agent = "mine:Mine", env.STYLE = "short" }
b = { agent = "mine:Mine", env.STYLE = "long" }
plain = { agent = "mine:Mine" }
"""


def agent(jobs, methods, top="", task=None, file="mine.py"):
    jobs.task(files=task)
    jobs.write("pyproject.toml", VARIANTS)
    body = textwrap.indent(textwrap.dedent(methods), "    ")
    jobs.write(file, f"{HEAD}{top}\nclass Mine(Agent):\n{body}")


def seen():
    return sys.modules["mine"].seen


def stored(jobs, name):
    (path,) = jobs.folder.glob(f"*/agent/{name}")
    return path.read_text()


def test_async_methods_share_a_loop_and_leave_no_task_behind(jobs):
    methods = """
    async def setup(self, environment, context):
        self.helper = asyncio.create_task(asyncio.sleep(99))
        seen.append(self.helper)
    async def run(self, instruction, environment, context):
        seen.append(asyncio.create_task(asyncio.sleep(99)))
        assert not self.helper.done() and self.helper.get_loop() is asyncio.get_running_loop()
        results = await asyncio.gather(environment.exec("one"), environment.exec("two"))
        await environment.write_file(ANSWER, b"1")
        return [each.return_code for each in results]
    """
    agent(jobs, methods, file="src/mine/__init__.py")
    assert jobs.trial(agent="plain").passed
    assert [task.cancelled() for task in seen()] == [True, True]
    assert stored(jobs, "answer.txt") == "[0, 0]"
    assert jobs.started[0].files["/logs/agent/answer.txt"] == b"[0, 0]"


def test_a_coroutine_is_cancelled_at_its_timeout_and_then_verified(jobs):
    methods = """
    async def run(self, instruction, environment, context):
        await environment.write_file(ANSWER, b"1")
        try:
            await asyncio.sleep(99)
        except asyncio.CancelledError:
            await asyncio.sleep(0.01)
            print("cleaned up")
            await environment.write_file(ANSWER, b"0")
    """
    agent(jobs, methods, task={TOML: "[agent]\ntimeout_sec = 0.3\n"})
    record = jobs.trial(agent="plain")
    assert (record.passed, record.error) == (True, "AgentTimeoutError")
    assert stored(jobs, "python.txt") == "cleaned up\n"


def test_a_blocked_loop_costs_only_its_own_trial(jobs, monkeypatch):
    monkeypatch.setattr("pytest_harbor.agents.hosted.coroutines._CLEANUP_SEC", -0.9)
    methods = """
    async def run(self, instruction, environment, context):
        if not seen:
            seen.append(threading.Event())
            seen[0].wait()
        await environment.write_file(ANSWER, b"1")
    """
    agent(jobs, methods, task={TOML: "[agent]\ntimeout_sec = 0.5\n"})
    assert [jobs.trial(agent="plain").passed for _ in range(2)] == [False, True]
    seen()[0].set()


@pytest.mark.parametrize(
    ("record", "tools", "numbers"),
    [
        ("", ["shell", "shell"], {"tool_calls": 2}),
        ("context.record('Thinking.')", ["shell", "shell"], {"tool_calls": 2, "turns": 2}),
        ("context.record(tool='own')", ["own", "own"], {"tool_calls": 2, "turns": 2}),
        (
            "context.record(tool='own', cost_usd=1, same_turn=True)",
            ["own", "own"],
            {"tool_calls": 2, "turns": 1, "cost": 2},
        ),
    ],
)
def test_commands_are_recorded_once(jobs, record, tools, numbers):
    methods = f"""
    def setup(self, environment, context):
        environment.exec("not a part of the work")
    def run(self, instruction, environment, context):
        for command in ("one", "two"):
            {record}
            environment.exec(command, timeout_sec=9)
    """
    agent(jobs, methods)
    found = jobs.trial(agent="plain").numbers
    assert {key: value for key, value in found.items() if key != "seconds"} == numbers
    steps = json.loads(stored(jobs, "trajectory.json"))["steps"]
    assert [call["function_name"] for step in steps for call in step.get("tool_calls", ())] == tools


def test_output_logging_results_and_the_answer_are_stored_without_secrets(jobs, monkeypatch):
    def run_command(self, command, stdout, stderr, inner=FakeEnvironment.run_command):
        stdout(b"got hush-4711-hush" * ("reveal" in command.script))
        return inner(self, command, stdout, stderr)

    monkeypatch.setattr(FakeEnvironment, "run_command", run_command)
    SECRETS.add("KEY", "hush-4711-hush")
    methods = """
    def run(self, instruction, environment, context):
        said = environment.exec("reveal").stdout
        print("out", said)
        print("err", file=sys.stderr)
        logging.getLogger("mine").info("log %s", said)
        return said
    """
    agent(jobs, methods)
    stdout = sys.stdout
    jobs.trial(agent="plain")
    out, err, log = stored(jobs, "python.txt").splitlines()
    assert (out, err) == ("out got [masked]", "err")
    assert log.endswith("INFO mine: log got [masked]")
    assert stored(jobs, "answer.txt") == "got [masked]"
    assert stored(jobs, "trajectory.json").count("got [masked]") == 2
    assert sys.stdout is stdout


def test_each_variant_sees_its_own_variables_wherever_it_reads_them(jobs):
    methods = """
    def check(self):
        seen.append(os.getenv("STYLE"))
    def run(self, instruction, environment, context):
        look = lambda: seen.append(dict(os.environ).get("STYLE"))
        look()
        pool.submit(look).result()
        thread = threading.Thread(target=look)
        thread.start(), thread.join()
        seen.append(subprocess.getoutput("echo $STYLE") or None)
    """
    agent(jobs, methods, "from concurrent.futures import *\npool = ThreadPoolExecutor(1)")
    for name in ("a", "b", "plain"):
        jobs.trial(agent=name)
    assert seen() == ["short"] * 5 + ["long"] * 5 + [None] * 5
    assert "STYLE" not in os.environ


def test_scopes_at_the_same_time_are_kept_apart():
    both = threading.Barrier(2)

    def work():
        both.wait()
        print(os.environ["STYLE"], end="")
        both.wait()

    scopes = [Scope({"STYLE": style}) for style in ("short", "long")]
    with capturing(), ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda scope: call_in(scope, work), scopes))
    assert [scope.output for scope in scopes] == [b"short", b"long"]


@pytest.mark.parametrize("second", ["b", "plain"])
def test_a_variable_read_at_import_serves_one_variant_and_refuses_another(jobs, second):
    agent(jobs, "def run(self, *_): seen.append(STYLE)", "STYLE = os.getenv('STYLE')")
    jobs.trial(agent="a")
    jobs.trial(agent="a")
    with pytest.raises(ConfigError, match="the module mine read STYLE when it was imported"):
        jobs.trial(agent=second)
    assert seen() == ["short", "short"]


def test_a_variable_read_by_an_import_during_the_run_is_noticed(jobs):
    agent(jobs, "def run(self, *_): import later")
    jobs.write("later.py", "import os\nSTYLE = os.environ['STYLE']")
    jobs.trial(agent="a")
    with pytest.raises(ConfigError, match="the module later read STYLE"):
        jobs.trial(agent="b")


def test_a_module_that_a_test_imported_first_is_refused_too(jobs, monkeypatch):
    monkeypatch.setattr("pytest_harbor.agents.hosted.import_reads._WATCHED", set())
    agent(jobs, "style = os.getenv('STYLE')\ndef run(self, *_): pass")
    __import__("mine")
    with pytest.raises(ConfigError, match="the module mine read STYLE"):
        jobs.trial(agent="a")


@pytest.mark.parametrize(
    ("kind", "statement", "name"),
    [
        ("", "{}['key']", "KeyError"),
        ("async ", "sys.exit('key')", "SystemExit"),
        ("", "raise asyncio.CancelledError", "CancelledError"),
        ("", "__import__('pytest').skip()", "Skipped"),
    ],
)
def test_an_uncaught_error_is_unscored_and_shown_once(jobs, monkeypatch, kind, statement, name):
    shown = []
    monkeypatch.setattr(
        "pytest_harbor.jobs.job.Job.send", lambda _, kind, text="": shown.append(text)
    )
    agent(jobs, f"{kind}def run(self, *_):\n    {statement}")
    records = jobs.run(agent="plain", trials=2, retries=1).summary.trials
    assert [(each.error, each.effect) for each in records] == [(name, Effect.FINAL)] * 2
    assert records[0].reason.endswith("(mine.py:8)")
    (traceback,) = [text for text in shown if statement in text]
    assert len(traceback.splitlines()) < 6
    assert [statement in path.read_text() for path in jobs.folder.glob("*/exception.txt")] == [1, 1]


def test_an_error_at_import_is_a_usage_error(jobs):
    agent(jobs, "pass", "STYLE = os.environ['STYLE']")
    with pytest.raises(ConfigError, match="KeyError: 'STYLE'"):
        jobs.run(agent="plain")


@pytest.mark.parametrize(("status", "attempts"), [(429, 2), (503, 2), (400, 1)])
def test_an_sdks_outage_is_tried_again(jobs, status, attempts):
    top = f"class SdkError(Exception): status_code = {status}"
    agent(jobs, "def run(self, *_): raise SdkError", top)
    record = jobs.trial(agent="plain", retries=1)
    assert (record.scored, record.attempts) == (False, attempts)


@pytest.mark.parametrize("kind", ["", "async "])
def test_a_generator_is_refused(jobs, kind):
    agent(jobs, f"{kind}def run(self, *_): yield")
    with pytest.raises(ConfigError, match="run has a `yield`"):
        jobs.run(agent="plain")


def test_anything_can_be_recorded(jobs):
    methods = r"""
    def run(self, instruction, environment, context):
        environment.write_file(ANSWER, b"1")
        arguments = {"a": [b"\xff"], 2: threading.Lock()}
        context.record("\udcff", tool="x", arguments=arguments, result=b"ok")
    """
    agent(jobs, methods)
    assert jobs.trial(agent="plain").passed
    step = json.loads(stored(jobs, "trajectory.json"))["steps"][1]
    assert step["tool_calls"][0]["arguments"]["a"] == ["\ufffd"]
    assert step["observation"]["results"][0]["content"] == "ok"
