"""Tells from the log of a failed build or pull whether another attempt could succeed.

The `docker` and `podman` commands have one exit code for every failure. Only their own last
complaint is read, never what a step of the build printed.
"""

import re

from pytest_harbor.environments.engine.client import blames_engine
from pytest_harbor.errors import BuildError, EngineError, RegistryError, TrialError

_COMPLAINT = re.compile(r"^(?:ERROR|Error|error|Cannot connect)\b.*", re.MULTILINE)
_STEP_FAILED = re.compile(
    r"did not complete successfully|executor failed running|while running runtime"
)
_BASE_IMAGE_FAILED = re.compile(r"failed to resolve source metadata|creating build container")
_REGISTRY_FAILED = re.compile(
    r"toomanyrequests|(status( code)?:?|HTTP|:) (429|5\d\d)\b|dial tcp|i/o timeout"
    r"|TLS handshake timeout|Client\.Timeout|deadline exceeded|connection reset|EOF$"
)
_NO_SUCH_IMAGE = re.compile(
    r"not found|(manifest|name) unknown|denied|unauthorized|authentication required|forbidden"
    r"|no basic auth|invalid reference|must be lowercase|no matching manifest|no image found"
    r"|unsupported|cannot be used on this platform|x509",
    re.IGNORECASE,
)


def of_build(log: str) -> type[TrialError]:
    """Blame the task, unless the log names the engine or a registry."""
    complaint = _last_complaint(log)
    if _STEP_FAILED.search(complaint):
        return BuildError
    if _BASE_IMAGE_FAILED.search(complaint):
        return of_pull(complaint)
    if blames_engine(complaint):
        return EngineError
    if _REGISTRY_FAILED.search(complaint):
        return RegistryError
    return EngineError if "Error response from daemon" in complaint else BuildError


def of_pull(log: str) -> type[TrialError]:
    """Blame the registry, unless the log names the engine or the image."""
    complaint = _last_complaint(log)
    if blames_engine(complaint):
        return EngineError
    is_lasting = _NO_SUCH_IMAGE.search(complaint) and not _REGISTRY_FAILED.search(complaint)
    return BuildError if is_lasting else RegistryError


def _last_complaint(log: str) -> str:
    return (_COMPLAINT.findall(log) or log.strip().splitlines() or [""])[-1]
