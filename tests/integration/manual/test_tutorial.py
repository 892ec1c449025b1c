from manual import follow


def test_from_init_to_an_audited_task(project):
    scaffold, weak, shell, exposed, audited = follow(project, "docs/tutorial.md#Part 1")

    assert (scaffold.ret, weak.ret, shell.ret, exposed.ret, audited.ret) == (0, 0, 0, 1, 0)
    shell.stderr.fnmatch_lines(["*/solution/solve.sh is ready to run"])
    exposed.stdout.fnmatch_lines(["the task passes with garbage in /app/id_*"])
    audited.assert_outcomes(passed=10, skipped=2)
    audited.stdout.fnmatch_lines(["ssh-key-pair *ok 1/1 *ok *ok *ok *16 caught *5/5 stopped"])


def test_writing_tasks(project):
    (run,) = follow(project, "docs/authoring.md", without="--from-commit")

    assert run.ret == 0
    run.stdout.fnmatch_lines(["uid=*(agent) *", "*1 passed*", "new *ok 1/1 *caught *5/5 stopped"])
    run.stdout.no_fnmatch_line("*Warning*")

    project.write("tasks/new/task.toml", "")  # Now only the page's dataset.toml chooses the rules.
    linted = project.pytest("--harbor-lint", "tasks")
    linted.assert_outcomes(passed=1, warnings=1)
    linted.stdout.fnmatch_lines(["*[[]root-agent]*"])
