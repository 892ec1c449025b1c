"""A pod has no snapshots, so an agent's hooks are removed in place."""

from kube import ON_CLUSTER

from cases import SAY_HELLO
from tampering import CAT, PING, PLAYS, Play, expected, outcomes, play, serve


def test_hooks_are_removed_and_the_record_says_how_a_trial_was_verified(project):
    plays = {
        "works-plainly": PLAYS["works-plainly"],
        "removes-diff": PLAYS["removes-diff"],
        "edits-bashrc": Play("passed hooks-removed", CAT, f"{SAY_HELLO}; echo : >> ~/.bashrc"),
        "serves": Play("passed unprotected", PING, serve()),
    }

    assert outcomes(play(project, plays, *ON_CLUSTER)[1]) == expected(plays)
