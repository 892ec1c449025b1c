"""Names what can go wrong between an agent and what it needs, its model apart."""

from pytest_harbor.errors import OutsideError, TrialError


class McpServerError(OutsideError):
    """An MCP server did not connect, so the agent would have lacked its tools."""


class AgentDownloadError(OutsideError):
    """The agent's program could not be fetched."""


class AgentCommandError(TrialError):
    """The agent's program did not start in the container, so there is no work to score."""
