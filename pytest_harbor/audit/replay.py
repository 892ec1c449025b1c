"""These agents hand in the oracle's recorded answer: as it is, hollowed out, or mutated."""

from contextlib import suppress
from pathlib import PurePosixPath

from pytest_harbor.agents.context import AgentContext
from pytest_harbor.agents.nop import Nop
from pytest_harbor.agents.oracle import Oracle
from pytest_harbor.audit.effect import Effects
from pytest_harbor.audit.mutants import Mutant, garbled
from pytest_harbor.environments.base import Environment
from pytest_harbor.environments.bulk_files import File, read_files, write_files


class Control(Nop):
    """Shows whether the oracle's files alone pass, and reads those that they replace."""

    effects: Effects

    def run(self, instruction: str, environment: Environment, context: AgentContext) -> None:
        effect = self.effects[context.step.name]
        effect.before = read_files(environment, effect.before)
        write_files(environment, effect.after)


class Hollow(Nop):
    """Writes each file of the oracle's answer, with garbage in it. It starts no process."""

    effects: Effects
    garbled_files: tuple[str, ...] = ()

    def fake(self, path: str, file: File) -> File:
        return garbled(file)

    def run(self, instruction: str, environment: Environment, context: AgentContext) -> None:
        effect = self.effects[context.step.name]
        files: dict[str, File | None] = {}
        for path, old in read_files(environment, effect.before).items():
            new = effect.after[path]
            files[path] = new  # Deletions, folders and links stay, so that only content differs.
            same_content = old and new and old.content and old.content == new.content
            if new and new.is_plain and new.size and not same_content:
                files[path] = self.fake(path, new)
                self.garbled_files = (*self.garbled_files, path)
            folders = map(str, PurePosixPath(path).parents)
            files |= {each: effect.after[each] for each in folders if each in effect.after}
        write_files(environment, files)


class Mutator(Oracle):
    effects: Effects
    mutant: Mutant
    #: False where the oracle has to run again, for a server or a sidecar's state.
    replays: bool
    #: False if the oracle did not write the same file again, so that the mutant does not fit.
    applied = False

    def run(self, instruction: str, environment: Environment, context: AgentContext) -> None:
        mutant, step = self.mutant, context.step.name
        wrong = {mutant.path: mutant.wrong} if step == mutant.step else {}
        if self.replays:
            write_files(environment, {**self.effects[step].after, **wrong})
            self.applied = True
            return
        super().run(instruction, environment, context)
        if wrong and self._fits(environment):
            write_files(environment, wrong)
            self.applied = True

    def _fits(self, environment: Environment) -> bool:
        right = self.mutant.right
        with suppress(FileNotFoundError), environment.open_file(self.mutant.path) as (_, content):
            if right and self.mutant.is_partial:
                return bool(content and content.read(right.size + 1) == right.content)
            return right is not None
        return right is None
