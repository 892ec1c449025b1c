from functools import partial

from agents import MaxTurnsExceeded

from pytest_harbor import Agent, AgentError
from sql_agent import answer


class SqlAgent(Agent):
    async def run(self, instruction, environment, context):
        try:
            return await answer(instruction, partial(environment.exec, timeout_sec=30), self.model)
        except MaxTurnsExceeded as error:
            raise AgentError(str(error)) from None
