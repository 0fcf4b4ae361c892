"""What all kinds of call share: being observed, and being replayed once they are repeated."""

import contextlib
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from phikit import loading
from phikit.caches import Cache
from phikit.errors import PhikitError
from phikit.meta import MetaTensor
from phikit.settings import current_flags
from phikit.trace.interception import Interceptable, interceptor_among

observer: ContextVar[Callable[[Any], Any] | None] = ContextVar("phikit_observer", default=None)
"""If set, it gets each call's plan, and nothing runs."""


@contextlib.contextmanager
def observed_by(observe: Callable[[Any], Any] | None) -> Iterator[None]:
    """None lets calls run again, as those on constants must while a function is traced."""
    token = observer.set(observe)
    try:
        yield
    finally:
        observer.reset(token)


class Replaying(Interceptable, ABC):
    """`run(*arguments)` starts as Python.

    Once some call is repeated it becomes a compiled function, which replays the calls that it
    has been told of and hands the others back.
    """

    patience = 1
    """How many repeats that takes. The first time it loads LLVM, which a library op has no other
    need of."""
    is_pure = True
    """Whether the shape and dtype of the result follow from the arguments alone."""

    def __init__(self, name: str, pinned: Iterable[int]) -> None:
        self.name = name
        self.start_afresh(pinned)

    def start_afresh(self, pinned: Iterable[int]) -> None:
        self.pinned = frozenset(pinned)
        """The positions at which a number counts by its value, and not only by its type."""
        self.replays: Cache[bytes | None, tuple[Callable[[Any], Any], int, Any]] = Cache()
        """Calls that need Python, but no checks. By fingerprint: a function of the first so many
        arguments, and the objects whose addresses the fingerprint has."""
        self._inferred: Cache[Any, Any] = Cache()
        self._seen: Cache[int, None] = Cache()
        self._repeats = 0
        self.run: Callable[..., Any] = functools.partial(self._call, None)

    @abstractmethod
    def interpret(self, fingerprint: bytes | None, arguments: tuple[Any, ...]) -> Any: ...

    def _call(self, fingerprint: bytes | None, *arguments: Any) -> Any:
        try:
            if replay := self.replays.get(fingerprint):
                return replay[0](arguments[: replay[1]])
            if self.kept and (first := interceptor_among(arguments[:1])) is not None:
                if not observer.get():
                    return first.intercept(self, arguments)
            elif arguments and type(arguments[0]) is MetaTensor and self.is_pure:
                return self._without_data(arguments)
            return self.interpret(fingerprint, arguments)
        except PhikitError as error:
            self.blame(error)
            raise

    def _without_data(self, arguments: tuple[Any, ...]) -> Any:
        """A model makes the same few calls in each of its layers, so their results are kept."""
        key = None if observer.get() else _description_of(arguments)
        if key is None:
            return self.interpret(None, arguments)
        result = self._inferred.get(key)
        if result is None:
            result = self.infer(arguments)
            if type(result) in (MetaTensor, tuple):  # The caller might change a list.
                self._inferred[key] = result
        return result

    def infer(self, arguments: tuple[Any, ...]) -> Any:
        """`interpret` for arguments among which the only arrays are plain MetaTensors."""
        return self.interpret(None, arguments)

    def blame(self, error: PhikitError) -> None:
        error.op = self.name

    def note(self, plan: Any) -> bool:
        """A plan has run by way of Python. Returns whether it had done so before."""
        if id(plan) not in self._seen:
            self._seen[id(plan)] = None
            return False
        self._repeats += 1
        is_due = self._repeats >= self.patience or shortcuts.cache_info().currsize
        if is_due and isinstance(self.run, functools.partial):
            self.run = shortcuts().entry_point(self._call, self.pinned, (current_flags, observer))
        return True

    def remember(
        self, fingerprint: bytes, run: Any, arguments: tuple[Any, ...], arrays: Container[int]
    ) -> None:
        """Add one of the `replays`, if the fingerprint says all there is to say of the call."""
        if held := shortcuts().named_in_full(arguments, arrays):
            self.replays[fingerprint] = run, len(arguments), held


@functools.cache
def shortcuts() -> Any:
    return loading.load("phikit.ops.shortcuts:")


def _description_of(things: Sequence[Any]) -> tuple[Any, ...] | None:
    """A key for MetaTensors and plain values. None if there is anything else, such as data."""
    key: list[Any] = []
    for thing in things:
        kind = type(thing)
        if kind is MetaTensor:
            key += thing._shape, thing._dtype
        elif thing is None or kind is int:
            key.append(thing)
        elif kind is tuple or kind is list:
            if (inner := _description_of(thing)) is None:
                return None
            key += kind, inner
        elif kind in (bool, float, str, type) or isinstance(thing, np.dtype):
            key += kind, thing
        else:
            return None
    return tuple(key)
