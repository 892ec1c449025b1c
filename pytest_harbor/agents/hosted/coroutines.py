"""Runs an agent's `async` methods, and gives them an environment that they can await."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar
from weakref import WeakKeyDictionary

from pytest_harbor.agents.hosted import scope
from pytest_harbor.environments.base import Environment

P = ParamSpec("P")
T = TypeVar("T")

#: An agent may call these on its environment.
METHODS = ("exec", "write_file", "upload_file", "upload_dir", "download_file", "download_dir")

_CLEANUP_SEC = 5


class AsyncEnvironment:
    """Has the methods that an agent may call on its `Environment`, each of which is awaited."""

    def __init__(self, inner: Environment) -> None:
        self.workdir = inner.workdir
        self.exec = _in_thread(inner.exec)
        self.write_file = _in_thread(inner.write_file)
        self.upload_file = _in_thread(inner.upload_file)
        self.upload_dir = _in_thread(inner.upload_dir)
        self.download_file = _in_thread(inner.download_file)
        self.download_dir = _in_thread(inner.download_dir)


def _in_thread(method: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Give each call a thread, since asyncio's own pool is small and would hold up our exit."""

    async def call(*args: P.args, **kwargs: P.kwargs) -> T:
        outcome: Future[T] = Future()
        outcome.set_running_or_notify_cancel()

        def work() -> None:
            try:
                outcome.set_result(method(*args, **kwargs))
            except BaseException as error:
                outcome.set_exception(error)

        threading.Thread(target=work, daemon=True).start()
        return await asyncio.wrap_future(outcome)

    return call


class Loop:
    """Runs the coroutines of all trials, since a client in a global works on only one loop."""

    _shared: "Loop | None" = None
    _lock = threading.Lock()

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._loop.set_task_factory(self._new_task)
        self._owners: WeakKeyDictionary[asyncio.Task[Any], scope.Scope | None] = WeakKeyDictionary()
        scope.call_in(None, threading.Thread(target=self._serve, daemon=True).start)

    @classmethod
    def shared(cls) -> "Loop":
        with cls._lock:
            cls._shared = cls._shared or cls()
            return cls._shared

    def run(self, work: Awaitable[T]) -> T:
        async def wait_for_work() -> T:
            return await work

        return asyncio.run_coroutine_threadsafe(wait_for_work(), self._loop).result()

    def interrupt(self, owner: scope.Scope) -> None:
        """Cancel the tasks that were started in a scope, and return at once."""
        self._loop.call_soon_threadsafe(self._cancel, owner)

    def finish(self, owner: scope.Scope, *, was_interrupted: bool) -> None:
        """Cancel a scope's tasks, and give them a moment to clean up."""

        async def wait_for_them() -> None:
            if tasks := self._tasks_of(owner) if was_interrupted else self._cancel(owner):
                await asyncio.wait(tasks, timeout=_CLEANUP_SEC)
                self._cancel(owner)  # One may have caught the first and gone on.

        done = asyncio.run_coroutine_threadsafe(wait_for_them(), self._loop)
        if wait([done], _CLEANUP_SEC + 1).not_done:  # Something blocks the loop, perhaps for good.
            with self._lock:
                Loop._shared = None if Loop._shared is self else Loop._shared

    def _cancel(self, owner: scope.Scope) -> list[asyncio.Task[Any]]:
        return [task for task in self._tasks_of(owner) if task.cancel()]

    def _tasks_of(self, owner: scope.Scope) -> list[asyncio.Task[Any]]:
        return [task for task, its in [*self._owners.items()] if its is owner and not task.done()]

    def _new_task(self, loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> Any:
        task: asyncio.Task[Any] = asyncio.Task(work, loop=loop, **options)
        self._owners[task] = scope.current()
        return task

    def _serve(self) -> None:
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # Whoever awaits the task gets these too.
                self._loop.run_forever()
