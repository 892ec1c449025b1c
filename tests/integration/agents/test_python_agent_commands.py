"""An async agent's commands, on the real engine."""

from cases import TOML

AGENT = """
import asyncio
from pytest_harbor import Agent

class Mine(Agent):
    async def run(self, instruction, environment, context):
        missing = await environment.exec("echo ran", cwd="/nope")
        assert (missing.return_code, missing.stdout) == (1, "") and "/nope" in missing.stderr
        await environment.exec("echo hello > out.txt", cwd="/app")
        try:
            await environment.exec("sleep 60; rm /app/out.txt")
        except asyncio.CancelledError:
            print("cancelled")
            raise
"""


def test_a_missing_folder_fails_a_command_and_the_timeout_cancels_one(project):
    project.task(files={TOML: "[agent]\ntimeout_sec = 5\n"})
    project.write("mine.py", AGENT)

    project.run(agent="mine:Mine").assert_outcomes(passed=1)

    (trial,) = project.trials
    assert (trial["error"], trial["numbers"]["tool_calls"]) == ("AgentTimeoutError", 3)
    assert (project.trial / "agent/python.txt").read_text() == "cancelled\n"
