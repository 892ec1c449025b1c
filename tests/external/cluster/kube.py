"""How the tests reach the testbed's cluster and registry."""

import subprocess

from project import wait_until

REGISTRY = {"registry": "localhost:5000/team"}
ON_CLUSTER = ("--harbor-env=kubernetes", "--harbor-env-option=registry=localhost:5000/team")


def kubectl(*arguments):
    return subprocess.check_output(["kubectl", *arguments], text=True)


def make_namespace(name):
    kubectl("create", "namespace", name)
    wait_until(lambda: "default" in kubectl("get", "serviceaccounts", f"--namespace={name}"), 120)
