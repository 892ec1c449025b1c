"""Time the set-up of the built-in agents, cold and warm, as the trials' results record it.

The real programs run, against the scripted model of the tests. Cold means that nothing is on the
engine or in any cache, npm's included, so it depends on the way to npm's registry.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from datetime import datetime
from pathlib import Path

REPOSITORY = Path(__file__).parents[1]
sys.path.append(str(REPOSITORY / "tests/support"))

import scripted_model  # noqa: E402

AGENTS = ["claude-code@anthropic/claude-haiku-4-5", "codex@openai/gpt-5"]
SOLUTION = "echo 'Hello, world!' > /app/hello.txt"


def run_job(agent: str, trials: int, env: dict[str, str]) -> list[dict]:
    with tempfile.TemporaryDirectory() as jobs:
        options = [f"--harbor-agent={agent}", f"--harbor-trials={trials}"]
        command = [sys.executable, "-m", "pytest", *options, f"--harbor-jobs-dir={jobs}"]
        done = subprocess.run(
            [*command, "example_tasks/hello-world"],
            cwd=REPOSITORY,
            env=os.environ | env,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            sys.exit(done.stdout + done.stderr)
        return [json.loads(path.read_text()) for path in Path(jobs).glob("*/*/result.json")]


def median_seconds(results: list[dict], phase: str) -> float:
    def at(result: dict, moment: str) -> float:
        return datetime.fromisoformat(result[phase][moment].replace("Z", "+00:00")).timestamp()

    return statistics.median(at(each, "finished_at") - at(each, "started_at") for each in results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10, help="warm trials (default: 10)")
    parser.add_argument(
        "--cold",
        action="store_true",
        help="also time a first use, for which the agents' volumes are removed from the engine",
    )
    arguments = parser.parse_args()

    print(f"| Agent | Cold, s | Warm, s (median of {arguments.trials}) | Container start, s |")
    print("|---|--:|--:|--:|")
    start = median_seconds(run_job("oracle", arguments.trials, {}), "environment_setup")
    print(f"| oracle, which mounts nothing | | | {start:.2f} |")
    with scripted_model.serving(SOLUTION) as url:
        env = {"ANTHROPIC_BASE_URL": url, "OPENAI_BASE_URL": f"{url}/v1"}
        env |= dict.fromkeys(["ANTHROPIC_API_KEY", "OPENAI_API_KEY"], "made-up-key")
        env |= dict.fromkeys(["ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"], "")
        for agent in AGENTS:
            program = agent.partition("@")[0]
            version = run_job(agent, 1, env)[0]["agent_info"]["version"]
            cold = ""
            if arguments.cold:
                remove = ["docker", "volume", "rm", f"pytest-harbor-tool-{program}-{version}"]
                subprocess.run(remove, check=True, stdout=subprocess.DEVNULL)
                with tempfile.TemporaryDirectory() as empty:
                    caches = {"XDG_CACHE_HOME": empty, "NPM_CONFIG_CACHE": f"{empty}/npm"}
                    cold = f"{median_seconds(run_job(agent, 1, env | caches), 'agent_setup'):.1f}"
                # It bears the empty cache's label, so `pytest-harbor prune` would never remove it.
                subprocess.run(remove, check=True, stdout=subprocess.DEVNULL)
                run_job(agent, 1, env)
            results = run_job(agent, arguments.trials, env)
            warm, start = (median_seconds(results, p) for p in ("agent_setup", "environment_setup"))
            print(f"| {program} {version} | {cold} | {warm:.2f} | {start:.2f} |")


if __name__ == "__main__":
    main()
