"""The kernel for reductions that take more than one thread for a result, or many steps.

Each member of a team sums up its own packets. The team then joins the members' partials, by warp
shuffles and through shared memory, always in the same order. In a chain every member is left with
the results, and takes them along to the next link.
"""

from collections.abc import Sequence
from typing import Any

from numba import cuda

from phikit.arrays.operand import VECTOR_BYTES
from phikit.dtypes import INT32
from phikit.kernels.cuda.job import Link, side_by_side
from phikit.kernels.cuda.member import Member, Piece
from phikit.kernels.cuda.packets import Operands, least
from phikit.kernels.cuda.target import CudaTarget, staged, unpack
from phikit.kernels.cuda.variants import THREADS, WARP, Teams, TeamsTable
from phikit.kernels.lanes import Lanes, branch, concatenate, repeat_while, where
from phikit.kernels.scalar.reductions import Reduction, Total
from phikit.kernels.siblings import Each, Siblings


def build(variant: Teams) -> Any:
    @staged
    def work(target: CudaTarget, table: TeamsTable, at: Operands, position: Operands) -> None:
        team = _Team(Member(target, variant, table, at, position))
        for link in variant.job.links:
            if link.formula.reductions:
                team.reduce(link)
            else:
                team.map(link)

    @cuda.jit
    def teams(packed: Any, operands: Any) -> None:
        work(unpack(packed), operands, (cuda.blockIdx.x, cuda.blockIdx.y, cuda.threadIdx.x))

    return teams


class _Team:
    """A team's work, as one of its members does it."""

    def __init__(self, member: Member) -> None:
        self.member, self.target, self.variant = member, member.target, member.variant
        self.known: dict[int, Lanes] = {}
        """The results of the links so far."""
        self.exchanges = 0

    def map(self, link: Link) -> None:
        def visit(state: Total, pieces: Sequence[Piece]) -> Total:
            self._request(pieces, link.early)
            for piece in pieces:
                values = self._values(piece, link.early)
                self.member.store(piece, link.evaluate(values, piece.width * piece.depth))
            return state

        self.member.walk(visit)

    def reduce(self, link: Link) -> None:
        member, variant, reductions = self.member, self.variant, link.formula.reductions
        buffers = range(len(variant.job.storages), len(variant.accesses))
        sources = buffers if variant.reads_partials else link.early

        def bursts_of(piece: Piece) -> Each:
            values = self._values(piece, sources)
            if variant.reads_partials:
                lifted = [*values.values()]
            else:
                lifted = link.lift(values, piece.width * piece.depth)
            bursts = reductions.paired(reductions.fold(lifted, piece.width))
            return tuple(where(piece.is_real, x, each.identity) for each, x in bursts)

        def visit(total: Total, pieces: Sequence[Piece]) -> Total:
            self._request(pieces, sources)
            bursts = reductions.fold(side_by_side([*map(bursts_of, pieces)]), variant.width)
            return reductions.accumulate(total, reductions.widen(bursts))

        total = member.walk(visit, reductions.start(self.target, variant.width))
        partials = self._join(reductions, reductions.settle(total))
        if variant.writes_partials:
            own = member.results(member.share * member.table.share_stride)
            member.store(own, dict(zip(buffers, partials, strict=True)))
            return
        results = member.results()
        self._request([results], link.late)
        finished = link.finish(partials, member.table.count, self._values(results, link.late))
        member.store(results, finished)
        self.known |= finished

    def _request(self, pieces: Sequence[Piece], operands: Sequence[int]) -> None:
        self.member.request(pieces, [i for i in operands if i not in self.known])

    def _values(self, piece: Piece, operands: Sequence[int]) -> dict[int, Lanes]:
        return {i: self.known[i] if i in self.known else piece.loaded[i]() for i in operands}

    def _join(self, reductions: Siblings, partials: Each) -> Each:
        table = self.member.table
        nearest, reach = (bit.constant(1) << bit for bit in (table.low_bit, table.high_bit))

        def shuffle(distance: Lanes, *own: Lanes) -> Each:
            others = [self.target.shuffle(x, distance) for x in own]
            return distance * 2, *reductions.combine(own, others)

        distance, *in_warp = repeat_while(
            lambda distance, *_: distance < least(reach, WARP), shuffle, (nearest, *partials)
        )
        return tuple(
            self._join_warps(each, x, distance, reach) for each, x in reductions.paired(in_warp)
        )

    def _join_warps(self, reduction: Reduction, own: Lanes, distance: Lanes, reach: Lanes) -> Lanes:
        target, thread, dtype = self.target, self.member.thread, own.dtype
        memory, nbytes = self._next_buffer(), min(own.width * dtype.itemsize, VECTOR_BYTES)
        count = nbytes // dtype.itemsize

        def pieces_of(thread: Lanes) -> dict[int, Lanes]:
            """Addresses by first lane. Like pieces lie together, and so in different banks."""
            start = memory + thread.convert(INT32) * nbytes
            return {i: start + i * dtype.itemsize * THREADS for i in range(0, own.width, count)}

        def published(thread: Lanes) -> Lanes:
            addresses = pieces_of(thread).values()
            return concatenate([target.load(each, nbytes).view(dtype) for each in addresses])

        def exchange() -> Lanes:
            for lane, address in pieces_of(thread).items():
                target.store(address, own[lane : lane + count])
            target.barrier()
            first = thread & ~(reach - distance)
            end = first + reach
            if not self.variant.job.is_chain:  # Only the member that stores needs the result.
                end = where(self.member.number == 0, end, 0)
            return repeat_while(
                lambda other, _: other < end,
                lambda other, x: (other + distance, reduction.combine(x, published(other))),
                (first + distance, published(first)),
            )[1]

        return branch(distance < reach, exchange, lambda: own)

    def _next_buffer(self) -> Lanes:
        """Two take turns, so that an exchange's barrier also frees the buffer of the last one."""
        turn, self.exchanges = self.exchanges % 2, self.exchanges + 1
        itemsize = max(each.raw.itemsize for each in self.variant.job.partials[turn::2])
        return self.target.shared(f"partials{turn}", THREADS * self.variant.width * itemsize)
