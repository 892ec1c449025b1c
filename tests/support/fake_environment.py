"""Runs whole jobs in this process, on environments that are only a table of files.

`FakeJobs.faults` maps a phase to the errors that its next runs raise, one each.
"""

import io
import posixpath
import tarfile
from contextlib import nullcontext

from cases import Case, write
from pytest_harbor import Agent, Environment, Provider
from pytest_harbor.errors import Phase
from pytest_harbor.jobs.job import Job
from pytest_harbor.jobs.regrade import RegradeJob
from pytest_harbor.settings import Settings

ANSWER = "/logs/artifacts/answer"
HEALTHCHECK = "is-the-step-healthy"


class FakeEnvironment(Environment):
    """Its verifier gives the reward that the agent wrote to `ANSWER`, or else 0."""

    workdir = "/app"

    def __init__(self, spec, world):
        self.spec, self.world = spec, world
        self.files = {}
        self.is_up = False

    def start(self):
        self.is_up = True
        self.world.started.append(self)
        is_agents = not any(each is not self for each in self.world.of_attempt)
        self.world.of_attempt.append(self)
        if is_agents:
            self.world.enter(Phase.ENVIRONMENT)

    def stop(self):
        self.is_up = False

    def set_network(self, policy):
        pass

    def run_command(self, command, stdout, stderr):
        if HEALTHCHECK in command.script:
            self.world.enter(Phase.STEP_SETUP)
        if "(/tests/test.sh)" in command.script:
            self.world.enter(Phase.VERIFIER)
            self.files["/logs/verifier/reward.txt"] = self.files.get(ANSWER, b"0")
        return 0

    def put_archive(self, archive):
        with tarfile.open(fileobj=archive, mode="r|") as tar:
            for member in tar:
                if member.isreg():
                    path = posixpath.normpath(f"/{member.name}")
                    self.files[path] = tar.extractfile(member).read()

    def get_archive(self, path):
        if path == posixpath.dirname(ANSWER):
            self.world.enter(Phase.ARTIFACTS)
        found = {
            name: data for name, data in self.files.items() if f"{name}/".startswith(f"{path}/")
        }
        if not found:
            raise FileNotFoundError(path)
        top, buffer = posixpath.basename(path), io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w") as tar:
            if path not in found:
                folder = tarfile.TarInfo(top)
                folder.type, folder.mode = tarfile.DIRTYPE, 0o755
                tar.addfile(folder)
            for name, data in found.items():
                member = tarfile.TarInfo(top + name.removeprefix(path))
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))
        buffer.seek(0)
        return nullcontext(buffer)


class FakeProvider(Provider):
    def check(self):
        pass

    def create(self, spec):
        return FakeEnvironment(spec, FakeJobs.current)

    def image_identity(self, spec):
        FakeJobs.current.of_attempt = []
        return "fake"


class Solver(Agent):
    """Writes its answer, and only then meets the agent's fault."""

    def check_task(self, task):
        FakeJobs.current.enter(Phase.CHECKS)

    def setup(self, environment, context):
        FakeJobs.current.enter(Phase.AGENT_SETUP)

    def run(self, instruction, environment, context):
        world = FakeJobs.current
        environment.replace_file("/logs/agent/notes.txt", b"so far")
        environment.replace_file(ANSWER, world.answer.encode())
        context.record("Done.", cost_usd=world.cost)
        world.enter(Phase.AGENT)


class FakeJobs:
    """A project in which jobs run with no engine and no pytest."""

    current = None

    def __init__(self, root):
        FakeJobs.current = self
        self.root = root
        self.faults = {}
        self.answer, self.cost = "1", None
        self.entered, self.started, self.of_attempt = [], [], []

    def enter(self, phase):
        self.entered.append(phase)
        if self.faults.get(phase) and (error := self.faults[phase].pop(0)):
            raise error

    def task(self, name="hello", files=None):
        return write(Case(name, "format", "", files or {}), self.root / "tasks")

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")

    def run(self, agent="fake_environment:Solver", **options):
        """Run all tasks, and return how the job ended."""
        settings = Settings(
            self.root,
            agents=(agent,),
            env="fake_environment:FakeProvider",
            jobs_dir=self.root / "jobs",
            **options,
        )
        self.entered = []
        self.job = RegradeJob(settings) if settings.regrade else Job(settings)
        return self.job.run_all(sorted((self.root / "tasks").iterdir()))

    def trial(self, **options):
        """Run the only task, and return its record."""
        (record,) = self.run(**options).summary.trials
        return record

    @property
    def folder(self):
        return self.job.folder.path
