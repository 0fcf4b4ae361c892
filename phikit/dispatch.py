"""The ops by name, and the table `(op, backend, layout) -> kernel`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from phikit import loading
from phikit.dtypes import DType, name_of
from phikit.errors import ArgumentError, MissingKernelError

BACKENDS = ("cpu", "cuda")
LAYOUTS = ("contiguous", "strided")


@dataclass(frozen=True, eq=False)
class Op:
    """What is known of an op before any kernel is chosen."""

    name: str
    operands: tuple[str, ...]
    infer: Callable[..., Any]
    """Takes the operands' MetaTensors, then the attributes, and returns a `meta.Inference`."""
    is_library: bool = False
    """If so, `infer` returns a `meta.Checked`, and an operand may be None or a list of arrays."""


class Key(NamedTuple):
    op: str
    backend: str
    layout: str


@dataclass(frozen=True, eq=False)
class Kernel:
    """One entry of the table."""

    key: Key
    name: str
    planner: Callable[..., Any] | str
    """Turns a `kernels.call.Call` into a `Program`, or for a library op NumPy or CuPy into a
    function of their arrays. "module:name" is imported on first use."""
    dtypes: frozenset[DType] | None = None
    """The dtypes that all operands and the result must be among, or None for any."""
    is_custom: bool = False
    """A user's kernel, which is only given plain values in memory that it does not write."""

    def plan(self, call: Any) -> Any:
        planner = self.planner
        return (loading.load(planner) if isinstance(planner, str) else planner)(call)

    def remove(self) -> None:
        """Take this kernel out of the table, uncovering any that it was registered over."""
        _table[self.key] = tuple(kernel for kernel in _table[self.key] if kernel is not self)
        note_change()

    def __repr__(self) -> str:
        dtypes = "" if self.dtypes is None else f" for {_listed(self.dtypes)}"
        return f"{tuple(self.key)} -> {self.name}{dtypes}"


ops: dict[str, Op] = {}
functions: dict[str, Callable[..., Any]] = {}
"""The public function of each op, and of each that is composed of others."""
on_change: list[Callable[[], None]] = []
version = 0
"""Counts the changes to the table."""
_table: dict[Key, tuple[Kernel, ...]] = {}


class _Functions:
    fuse: Callable[..., Any]
    """It is no op, so it is not among the `functions`."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in functions:
            raise AttributeError(f"phikit has no op '{name}'")
        return functions[name]

    def offer[Function: Callable[..., Any]](self, function: Function) -> Function:
        """Decorates a function that is no op, but that lower layers call."""
        setattr(self, function.__name__, function)
        return function


by_name = _Functions()
"""`by_name.sum` is `pk.sum`, for the layers that lie below the public functions."""


def add(kernel: Kernel) -> Kernel:
    """Put a kernel in the table, ahead of those that have the same key."""
    for field, known in zip(Key._fields, (ops, BACKENDS, LAYOUTS), strict=True):
        value = getattr(kernel.key, field)
        if value not in known:
            raise ArgumentError(
                f"argument '{field}' is {value!r}, expected one of {', '.join(known)}"
            )
    _table[kernel.key] = (kernel, *_table.get(kernel.key, ()))
    note_change()
    return kernel


def forget(op: str) -> None:
    """Take all of an op's kernels out of the table."""
    for kernel in list_kernels(op):
        kernel.remove()


def list_kernels(op: str | None = None) -> list[Kernel]:
    """The table's entries, for one op or for all. Under one key, the first that fits runs."""
    return [kernel for key in sorted(_table) if op in (None, key.op) for kernel in _table[key]]


def has_custom_kernel(op: str) -> bool:
    keys = (Key(op, backend, layout) for backend in BACKENDS for layout in LAYOUTS)
    return any(kernel.is_custom for key in keys for kernel in _table.get(key, ()))


def find(key: Key, dtypes: set[DType], *, allow_strided: bool = True) -> Kernel:
    """The kernel for a call. A strided kernel takes any layout, so it is the fall-back."""
    for layout in (key.layout, "strided") if allow_strided else (key.layout,):
        for kernel in _table.get(Key(key.op, key.backend, layout), ()):
            if kernel.dtypes is None or dtypes <= kernel.dtypes:
                return kernel
    registered = "".join(f"\n  {kernel}" for kernel in list_kernels(key.op)) or " none"
    raise MissingKernelError(
        f"no kernel for {tuple(key)} takes {_listed(dtypes)}; registered:{registered}"
    )


def _listed(dtypes: set[DType] | frozenset[DType]) -> str:
    return ", ".join(sorted(map(name_of, dtypes)))


def note_change() -> None:
    """Have everything that was planned from the table dropped."""
    global version
    version += 1
    for notify in on_change:
        notify()
