from manual import blocks


def test_the_github_workflow_passes_actionlint(project):
    workflow = project.write("evals.yml", blocks("docs/ci.md", "yaml")[0])

    run = project.pytester.run("actionlint", workflow)

    assert (run.ret, run.outlines) == (0, [])
