"""The viewer, running in this process."""

import threading
from contextlib import contextmanager

from pytest_harbor.reports.viewer.server import Viewer


@contextmanager
def viewing(folder):
    with Viewer(folder, 0) as viewer:
        threading.Thread(target=viewer.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield viewer
        finally:
            viewer.shutdown()
