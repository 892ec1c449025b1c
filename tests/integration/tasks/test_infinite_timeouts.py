"""A timeout of `inf` sets no limit."""

from cases import COMPOSE, TOML


def test_an_infinite_timeout_is_no_limit(project):
    toml = """
        agent = { timeout_sec = inf }
        verifier = { timeout_sec = inf, collect = [{ command = "true", timeout_sec = inf }] }
        [environment]
        build_timeout_sec = inf
        healthcheck = { command = "true", timeout_sec = inf }
    """
    project.task(files={TOML: toml, COMPOSE: "services:\n  main: {}\n"})

    project.run("--harbor-timeout-multiplier=2").assert_outcomes(passed=1)
