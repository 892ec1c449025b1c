"""Lines for the user while trials run."""

from contextlib import nullcontext

import pytest

from pytest_harbor.text import printable


class Console:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._plugin = config.pluginmanager.get_plugin

    def announce(self, line: str) -> None:
        terminal, capture = self._plugin("terminalreporter"), self._plugin("capturemanager")
        if terminal is None:
            return
        with capture.global_and_fixture_disabled() if capture else nullcontext():
            terminal.ensure_newline()
            # xdist's progress dots leave a line open that pytest does not know of.
            if self._config.get_terminal_writer().width_of_current_line:
                terminal.line("")
            terminal.line(f"harbor: {printable(line)}")
            terminal.flush()
