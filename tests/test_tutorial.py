from manual import follow


def test_from_init_to_an_audited_task(project):
    scaffold, weak, exposed, audited = follow(project, "docs/tutorial.md")

    assert (scaffold.ret, weak.ret, exposed.ret, audited.ret) == (0, 0, 1, 0)
    exposed.stdout.fnmatch_lines(["the task passes with garbage in /app/id_*"])
    audited.assert_outcomes(passed=10)
    audited.stdout.fnmatch_lines(["ssh-key-pair *ok 1/1 *ok *ok *ok *16 caught *5/5 stopped"])
