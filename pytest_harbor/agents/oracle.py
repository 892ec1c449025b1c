"""Defines the agent that runs the task's own solution."""

from pytest_harbor.agents.base import Agent
from pytest_harbor.agents.context import AgentContext
from pytest_harbor.agents.output import following
from pytest_harbor.environments.base import AGENT_LOGS, Environment
from pytest_harbor.environments.packing import Archive
from pytest_harbor.tasks.task import Task

SOLUTION = "/solution"
SCRIPT = "solve.sh"
OUTPUT_FILE = "oracle.txt"
EXIT_CODE_FILE = "exit-code.txt"


class Oracle(Agent):
    is_free = True
    takes_kwargs = False

    def check_task(self, task: Task) -> None:
        task.check_solution()
        self._env(task)

    def run(self, instruction: str, environment: Environment, context: AgentContext) -> None:
        archive = Archive()
        archive.add_scripts(SOLUTION, context.task.files_in(context.step.solution).items(), SCRIPT)
        archive.add_case(SOLUTION, context.task.case)
        environment.upload(archive)
        # To a file, since a server that the script leaves behind would die with our pipe.
        output = f"{AGENT_LOGS}/{OUTPUT_FILE}"
        command = f"{SOLUTION}/{SCRIPT} > {output} 2>&1"
        with following(environment, context, output):
            code = environment.exec(command, env=self._env(context.task)).return_code
        if code:
            (context.logs_dir / EXIT_CODE_FILE).write_text(str(code))

    def _env(self, task: Task) -> dict[str, str]:
        own = self.host.variables.expand(task.config.solution.env, task.config_file)
        return {"DEBIAN_FRONTEND": "noninteractive"} | own
