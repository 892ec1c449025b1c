"""Writes small tasks and starts their environments on the real engine."""

import textwrap
import uuid
from contextlib import ExitStack, contextmanager

from pytest_harbor.context import HostVariables, RunContext
from pytest_harbor.environments.docker.provider import DockerProvider
from pytest_harbor.environments.docker.resources import ENVIRONMENT_LABEL
from pytest_harbor.environments.spec import EnvironmentSpec
from pytest_harbor.settings import Settings
from pytest_harbor.tasks.task import Task

IMAGE = "debian:bookworm-slim"

#: A compose service that answers "pong" on the port in $PORT.
PONG = f"""{{
    image: "{IMAGE}",
    command: [perl, -MIO::Socket::INET, -e, 'my $$s = IO::Socket::INET->new(Listen => 5,
        LocalPort => $$ENV{{PORT}} || 7000); while (my $$c = $$s->accept) {{ print $$c "pong" }}']
}}""".replace("\n", "")


class Bench:
    def __init__(self, root, cleanup):
        self.task_dir = root / "task"
        self._cleanup = cleanup
        self.configure()

    def configure(self, **options):
        settings = Settings(root=self.task_dir.parent, **options)
        variables = HostVariables(settings.pass_env)
        self.provider = DockerProvider(RunContext(settings, variables, uuid.uuid4().hex, print))

    def write(self, compose=None, toml="", files=()):
        """`toml` continues the [environment] table; `files` are relative to environment/."""
        content = {"../task.toml": f'[environment]\ndocker_image = "{IMAGE}"\n{toml}'}
        if compose:
            content["docker-compose.yaml"] = compose.replace("PONG", PONG).replace("DEBIAN", IMAGE)
        (self.task_dir / "environment").mkdir(parents=True, exist_ok=True)
        for name, text in (content | dict(files)).items():
            path = self.task_dir / "environment" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(textwrap.dedent(text), encoding="utf-8")
        return self

    def spec(self, *policies):
        task, host = Task.load(self.task_dir), self.provider.host
        return EnvironmentSpec.of(task, task.environment, policies, host.settings, host.variables)

    def create(self, *policies):
        env = self.provider.create(self.spec(*policies))
        self._cleanup.callback(env.stop)
        return env

    def start(self, *policies):
        env = self.create(*policies)
        env.start()
        return env


@contextmanager
def open_bench(root):
    with ExitStack() as cleanup:
        yield Bench(root, cleanup)


def output(container, command):
    done = container.exec(command, timeout_sec=30)
    assert done.return_code == 0, done.stderr
    return done.stdout.strip()


def answer(container, host, port=7000):
    """What a server says first, or nothing if it cannot be reached."""
    command = f"timeout 1 bash -c 'head -c 4 </dev/tcp/{host}/{port}'"
    return container.exec(command).stdout


def address(env):
    return output(env, "hostname -I").split()[0]


def leftovers(env):
    api, ours = env.engine.api, {"label": f"{ENVIRONMENT_LABEL}={env.id}"}
    return {
        "containers": len(api.containers(all=True, filters=ours)),
        "networks": len(api.networks(filters=ours)),
        "volumes": len(api.volumes(filters=ours)["Volumes"] or ()),
    }


def check_shared_memory(env, folder):
    """Files reach /dev/shm, which is a tmpfs, and come back."""
    env.write_file("/dev/shm/word", b"in ")
    output(env, "printf out >>/dev/shm/word")
    env.download_file("/dev/shm/word", folder / "word")
    assert (folder / "word").read_text() == "in out"
