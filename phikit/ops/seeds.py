"""The process's stream of seeds. Each random op takes the next one as its Philox key."""

import hashlib
import itertools
from collections.abc import Iterator
from typing import Any

from phikit.trace.interception import interceptor_among
from phikit.trace.numbers import TracedNumber
from phikit.trace.recorder import Recorder


def _stream_for(seed: int) -> Iterator[int]:
    """Philox makes unrelated values of any two keys, so the streams need only start far apart."""
    digest = hashlib.blake2b(seed.to_bytes(8, "little"), digest_size=8).digest()
    return itertools.count(int.from_bytes(digest, "little") >> 1)


# Not from the system's entropy: the ranks of a job must agree on an array that all of them hold.
_stream = _stream_for(0)


def restart(seed: int) -> None:
    global _stream
    _stream = _stream_for(seed)


def next_seed() -> int:
    """No two threads get the same one, as a count steps in one instruction."""
    return next(_stream)


def seed_for(*arguments: Any) -> int:
    """The next seed for a call. With a sharded argument, it is the same on all ranks."""
    sharded = interceptor_among(arguments)
    return next_seed() if sharded is None else sharded.common_seed(next_seed)


def traced_seed(recorder: Recorder) -> TracedNumber:
    """A number that is drawn each time the graph runs, and not while it is traced."""
    # A function of its own each time, or the recorder would take two draws for one number.
    return TracedNumber(recorder, 0, frozenset(), lambda *arguments: seed_for(*arguments))
