"""What a build context costs."""

import uuid

from cases import DOCKERFILE, TEST, dockerfile, passes_if

COUNTS_READS = """
import sys

def note(event, details):
    if event in ("open", "os.listdir") and "/environment/data" in str(details[0]):
        with open("reads", "a") as log:
            print(event, file=log)

sys.addaudithook(note)
"""


def test_it_is_read_no_more_for_many_trials_than_for_one(project):
    project.write("conftest.py", COUNTS_READS)
    project.task(files={"environment/data/blob": "bytes"})

    def reads(trials):
        log = project.write("reads", "")
        project.run(f"--harbor-trials={trials}").assert_outcomes(passed=trials)
        return log.read_text().split()

    reads(1)  # With the build.
    once = reads(1)
    assert once.count("open") == 1
    assert reads(3) == once


def test_dockerignore_holds_with_windows_line_endings(project):
    files = {
        DOCKERFILE: dockerfile("COPY . /context"),
        "environment/public": str(uuid.uuid4()),
        "environment/.dockerignore": "private\r\n",
        "environment/private": "",
        TEST: passes_if("[ -e /context/public ]", "[ ! -e /context/private ]"),
    }
    project.task(files=files)
    project.run().assert_outcomes(passed=1)
