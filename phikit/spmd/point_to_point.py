"""Plain arrays from one device to another, as between the stages of a pipeline."""

from typing import Any

from phikit import meta
from phikit.arrays.adopt import meta_of
from phikit.dispatch import by_name
from phikit.errors import ArgumentError, CommunicationError, raised_by
from phikit.meta import MetaTensor
from phikit.spmd import buffers
from phikit.spmd.mesh import Mesh
from phikit.spmd.sharding import check_mesh


@raised_by("p_send")
def p_send(x: Any, mesh: Mesh, peer: int, *, device: int | None = None) -> None:
    """Send a copy of `x` to the device `peer`, without waiting for it to be received.

    Args:
        device: The sender. By default this process's first device, which on MPI is the rank.
    """
    sender, receiver = _ends(mesh, peer, device)
    mesh.transport.send(sender, receiver, buffers.copied(_plain(x)))


@raised_by("p_recv")
def p_recv(
    mesh: Mesh,
    peer: int,
    dtype: Any,
    out_shape: Any = None,
    *,
    device: int | None = None,
    like: Any = None,
) -> Any:
    """The oldest array that `peer` has sent and that has not been received.

    Args:
        out_shape: The shape that it must have. None takes any, as Paddle's `dynamic_shape` does.
        device: The receiver. By default this process's first device.
        like: An array of the library and device that the result is to have. By default NumPy's.
    """
    is_dynamic = out_shape is None
    expected = meta.infer(
        "p_recv",
        peer=peer,
        dtype=dtype,
        out_shape=() if is_dynamic else out_shape,
        dynamic_shape=is_dynamic,
    )
    return _receive(expected, mesh, peer, device, like, is_dynamic=is_dynamic)


@raised_by("partial_send")
def partial_send(
    x: Any, mesh: Mesh, peer: int, num: int, id: int, *, device: int | None = None
) -> None:
    """`p_send` of part `id` of the `num` equal parts of the elements of `x`, in row-major order."""
    array = _plain(x)
    part = _part(_partial_shape(peer, array.dtype, tuple(array.shape), num, id), num, id)
    sender, receiver = _ends(mesh, peer, device)
    mesh.transport.send(sender, receiver, buffers.copied(by_name.flatten(array)[part]))


@raised_by("partial_recv")
def partial_recv(
    mesh: Mesh,
    peer: int,
    dtype: Any,
    out_shape: Any,
    num: int,
    id: int,
    *,
    device: int | None = None,
    like: Any = None,
) -> Any:
    """An array of the whole `out_shape`, with what `partial_send` sent in place among zeros."""
    whole = _partial_shape(peer, dtype, out_shape, num, id)
    part = _part(whole, num, id)
    expected = MetaTensor.trusted((part.stop - part.start,), whole.dtype)
    values = _receive(expected, mesh, peer, device, like)
    result = buffers.empty(values, (num * len(values),))
    buffers.fill(result, 0)
    buffers.copy(result[part], values)
    return by_name.reshape(result, whole.shape)


def _plain(x: Any) -> Any:
    if isinstance(x, MetaTensor):
        raise ArgumentError(f"argument 'x' is {x!r}, expected a plain array, such as x.local()")
    return buffers.sliceable(x, "x")


def _partial_shape(peer: int, dtype: Any, shape: Any, num: int, id: int) -> Any:
    return meta.infer("partial_recv", peer=peer, dtype=dtype, out_shape=shape, num=num, id=id)


def _part(whole: Any, num: int, id: int) -> slice:
    length = whole.size // num
    return slice(id * length, (id + 1) * length)


def _ends(mesh: Mesh, peer: int, device: int | None) -> tuple[int, int]:
    return check_mesh(mesh).device_or_own(device, is_local=True), mesh.as_device(peer, "peer")


def _receive(
    expected: Any, mesh: Mesh, peer: int, device: int | None, like: Any, *, is_dynamic: bool = False
) -> Any:
    receiver, sender = _ends(mesh, peer, device)
    model = buffers.sliceable(0 if like is None else like, "like")
    values = mesh.transport.receive(sender, receiver, model)
    sent = meta_of(values, "x")
    if sent.dtype != expected.dtype or not (is_dynamic or sent.shape == expected.shape):
        raise CommunicationError(f"device {sender} sent {sent}, expected {expected}")
    return values
