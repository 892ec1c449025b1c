from openai import AsyncOpenAI

from pytest_harbor import Agent
from sql_agent import answer


class SqlAgent(Agent):
    async def run(self, instruction, environment, context):
        async def shell(command):
            done = await environment.exec(command, timeout_sec=30)
            return done.stdout + done.stderr

        client = AsyncOpenAI(base_url=context.base_url, api_key=context.api_key)
        return await answer(instruction, shell, client, self.model)
