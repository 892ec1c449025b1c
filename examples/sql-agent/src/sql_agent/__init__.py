"""Answers questions about a shop's SQLite database."""

import shlex
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from agents import Agent, OpenAIResponsesModel, RunConfig, Runner, function_tool
from openai import AsyncOpenAI

PROMPT = Path(__file__).with_name("prompt.md")


async def answer(question: str, shell: Callable[[str], Awaitable[Any]], model: str) -> str:
    @function_tool
    async def query(sql: str) -> str:
        """Run one SQLite statement on the shop's database, and return its rows."""
        done = await shell(shlex.join(["sqlite3", "-readonly", "/data/shop.db", sql]))
        return done.stdout + done.stderr

    agent = Agent(
        name="analyst",
        instructions=PROMPT.read_text(encoding="utf-8"),
        model=OpenAIResponsesModel(model.removeprefix("openai/"), AsyncOpenAI()),
        tools=[query],
    )
    result = await Runner.run(agent, question, run_config=RunConfig(tracing_disabled=True))
    return str(result.final_output)
