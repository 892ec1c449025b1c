from hypothesis import given
from hypothesis import strategies as st

from pytest_harbor.audit.effect import StepEffect
from pytest_harbor.audit.mutants import MOST_MUTANTS, mutants_of
from pytest_harbor.environments.bulk_files import File
from pytest_harbor.environments.tracking import Change
from pytest_harbor.masking import Secrets


def file(text="x\n", mode=0o100644, mtime=100):
    return File(mode, 0, 0, 0, mtime, "").holding(text.encode())


def mutants(old, new, secrets=None):
    return mutants_of({None: StepEffect({"/a": new}, {"/a": old})}, secrets or Secrets())


def answer(*paths, instruction=""):
    changes = dict.fromkeys(paths, Change(None, file(mtime=200)))
    return set(StepEffect.of(changes, instruction, 100).before)


texts = st.none() | st.text("ab1# \n", max_size=30).map(file)


@given(texts, texts)
def test_mutants_differ_from_the_answer_and_are_capped_and_seeded(old, new):
    made = mutants(old, new) if old or new else []
    assert all(each.wrong != new for each in made)
    assert len(made) <= MOST_MUTANTS
    assert not made or made == mutants(old, new)


def test_each_hunk_is_undone_alone_and_comments_are_left():
    made = mutants(file("a=1\nb=1\n# old\n"), file("a=2\nb=2\n# new\n"))
    undone = {each.wrong.content for each in made if "undone" in each.deed}
    assert undone == {b"a=1\nb=2\n# new\n", b"a=2\nb=1\n# new\n"}


def test_docstrings_are_left_and_other_strings_are_not():
    made = mutants(None, file('"""One.\nTwo.\n"""\nx = """\nthree\n"""\ny\n'))
    lines = {each.deed.split()[-2] for each in made if "word" in each.deed}
    assert lines == {"4", "5", "7"}


def test_a_change_of_mode_is_only_undone():
    (mutant,) = mutants(file(), file(mode=0o100755))
    assert mutant.diff.endswith("--rwxr-xr-x 0:0\n+-rw-r--r-- 0:0")


def test_every_file_is_mutated_before_any_is_twice():
    after = {f"/f{number}": file("one two\nthree\n") for number in range(MOST_MUTANTS + 5)}
    made = mutants_of({None: StepEffect(after, dict.fromkeys(after))}, Secrets())
    assert len({each.path for each in made}) == len(made) == MOST_MUTANTS


def test_a_secret_is_never_altered():
    secrets = Secrets()
    secrets.add("KEY", "made-up-5d1c8e07b94a4f36")
    made = mutants(None, file("made-up-5d1c8e07b94a4f36"), secrets)
    assert [each.deed for each in made] == ["removed", "filled with garbage", "emptied"]
    assert all(each.touches(secrets) for each in made)


def test_packages_and_caches_are_not_part_of_the_answer():
    own = {"/app/a.py", "/usr/local/bin/tool", "/etc/tool.conf"}
    noise = ["/var/lib/dpkg/status", "/usr/bin/jq", "/etc/gshadow", "/app/__pycache__/a.pyc"]
    noise += ["/v/pyvenv.cfg", "/v/bin/pip", "/p/site-packages/a-1.dist-info/RECORD", "/tmp/x"]
    assert answer(*own, *noise, "/p/site-packages/a.py") == own


def test_a_library_edited_by_hand_or_a_named_file_is_part_of_the_answer():
    paths = {"/p/site-packages/a.py", "/usr/bin/tool", "/tmp/out.txt"}
    assert answer(*paths, "/tmp/scratch", instruction="Write `/tmp/out.txt`.") == paths
