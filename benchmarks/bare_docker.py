"""The floor for any runner: a trial's steps as docker-py calls, with no checks and no records."""

import io
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import docker
from scenarios import BASE_IMAGE


def archive(folder: Path) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        tar.add(folder, folder.name)
    return buffer.getvalue()


def run_trial(client: docker.DockerClient, task: Path) -> bytes:
    container = client.containers.run(BASE_IMAGE, ["sleep", "infinity"], detach=True)
    try:
        container.put_archive("/", archive(task / "solution"))
        container.exec_run(["/solution/solve.sh"])
        container.put_archive("/", archive(task / "tests"))
        container.exec_run(["bash", "-c", "mkdir -p /logs/verifier && /tests/test.sh"])
        chunks, _ = container.get_archive("/logs/verifier")
        with tarfile.open(fileobj=io.BytesIO(b"".join(chunks))) as tar:
            return tar.extractfile("verifier/reward.txt").read()
    finally:
        container.remove(force=True)


def main(task: str, trials: str, concurrency: str, output: str) -> None:
    client = docker.from_env()
    Path(output).mkdir()
    with ThreadPoolExecutor(int(concurrency)) as pool:
        rewards = pool.map(lambda _: run_trial(client, Path(task)), range(int(trials)))
        for number, reward in enumerate(rewards):
            Path(output, f"{number}.txt").write_bytes(reward)


if __name__ == "__main__":
    main(*sys.argv[1:])
