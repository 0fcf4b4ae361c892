"""The kernel for reductions that take more than one thread for a result, or many steps.

Each member of a team sums up its own packets. The team then joins the members' partials, by warp
shuffles and through shared memory, always in the same order.
"""

from collections.abc import Sequence
from typing import Any

from numba import cuda

from phikit.arrays.operand import VECTOR_BYTES
from phikit.dtypes import BOOL, INT32, INT64
from phikit.kernels.cuda import packets
from phikit.kernels.cuda.packets import Operands, Pending, advance, coordinates_of, least, offset_of
from phikit.kernels.cuda.target import CudaTarget, staged, unpack
from phikit.kernels.cuda.variants import THREADS, WARP, Teams, TeamsTable
from phikit.kernels.formula import Storage
from phikit.kernels.lanes import Lanes, concatenate, where
from phikit.kernels.scalar.reductions import Total
from phikit.kernels.siblings import Each


def _storages(variant: Teams) -> list[Storage]:
    """Of the inputs, of the outputs, and of each reduction's partials."""
    formula = variant.formula
    return [*formula.storages, *[Storage(each.partial_dtype) for each in formula.reductions]]


def _buffers(variant: Teams) -> range:
    return range(len(variant.formula.storages), len(variant.accesses))


def _sources(variant: Teams) -> Sequence[int]:
    return _buffers(variant) if variant.reads_partials else variant.formula.early


def build(variant: Teams) -> Any:
    formula, reduction, width = variant.formula, variant.formula.reductions, variant.width
    has_edges = variant.edges != "none"

    @staged
    def join_team(
        target: CudaTarget, table: TeamsTable, at: Operands, block: Lanes, thread: Lanes
    ) -> tuple[Operands, Lanes, Lanes, Lanes]:
        """The team's operands, this thread's number in it, its column, and whether it has work."""
        block, thread = block.convert(table.count.dtype), thread.convert(table.count.dtype)
        low, high, one = table.low_bit, table.high_bit, thread.constant(1)
        member = (thread & (one << high) - 1) >> low
        team = (thread & (one << low) - 1) | (thread >> high << low)
        result = block * table.results_in_block + team
        coordinates = coordinates_of(target, result, table.kept)
        origins = _moved(
            variant, at, [offset_of(coordinates, table.kept, i) for i in range(len(at))]
        )
        has_work = (team < table.results_in_block) & (result < table.results)
        return origins, member, coordinates[0] * width, has_work

    @staged
    def start(target: CudaTarget) -> Total:
        return reduction.start(target, width)

    @staged
    def share_of(
        target: CudaTarget, member: Lanes, share: Lanes, length: Lanes, whole: Lanes
    ) -> tuple[Lanes, Lanes]:
        first = share.convert(length.dtype) * length
        return first + member, least(first + length, whole)

    @staged
    def add_packets(
        target: CudaTarget, table: TeamsTable, at: Operands, total: Total, first: Lanes, end: Lanes
    ) -> tuple[Total, Lanes]:
        team, loaded = _team_size(table), []
        for packet in range(variant.unroll):
            index = first + team * packet
            # Past the end the first packet is loaded again, so that no branch parts the loads.
            raw, is_whole = _request_packet(
                target, variant, table, at, where(index < end, index, first)
            )
            loaded.append((raw, is_whole & (index < end)))
        bursts = [_burst(variant, raw, is_real, width) for raw, is_real in loaded]
        burst = reduction.fold(_side_by_side(bursts), width)
        return reduction.accumulate(total, reduction.widen(burst)), first + team * variant.unroll

    @staged
    def add_edge(
        target: CudaTarget,
        table: TeamsTable,
        at: Operands,
        total: Total,
        edge: Lanes,
        column: Lanes,
    ) -> tuple[Total, Lanes]:
        if variant.edges == "last row":
            places = _last_row(variant, table, at, edge, column)
        else:
            places = [_edge_of_run(target, variant, table, at, edge)]
        loaded = [(_request_element(target, variant, at), is_real) for at, is_real in places]
        bursts = [_burst(variant, raw, is_real, 1) for raw, is_real in loaded]
        total = reduction.accumulate(total, reduction.widen(_side_by_side(bursts)))
        return total, edge + _team_size(table)

    @staged
    def settle(target: CudaTarget, total: Total) -> Each:
        return reduction.settle(total)

    @staged
    def join_in_warp(target: CudaTarget, partials: Each, distance: Lanes) -> Each:
        return reduction.combine(partials, [target.shuffle(x, distance) for x in partials])

    @staged
    def publish(target: CudaTarget, partials: Each, thread: Lanes) -> None:
        for number, partial in enumerate(partials):
            for address, lanes in _shared_pieces(target, number, partial, thread):
                target.store(address, partial[lanes])

    @staged
    def join_published(target: CudaTarget, partials: Each, thread: Lanes) -> Each:
        others = []
        for number, partial in enumerate(partials):
            pieces = _shared_pieces(target, number, partial, thread)
            nbytes = min(width * partial.dtype.itemsize, VECTOR_BYTES)
            others.append(
                concatenate([target.load(a, nbytes).view(partial.dtype) for a, _ in pieces])
            )
        return reduction.combine(partials, others)

    @staged
    def write(
        target: CudaTarget, table: TeamsTable, at: Operands, partials: Each, share: Lanes
    ) -> None:
        if variant.writes_partials:
            skipped = share.convert(table.count.dtype) * table.share_stride
            results = dict(zip(_buffers(variant), partials, strict=True))
            at = _moved(variant, at, [skipped * stride for stride in table.width_strides])
        else:
            late = {
                i: packets.request(
                    target,
                    at[i],
                    formula.inputs[i],
                    variant.accesses[i],
                    (width, table.width_strides[i]),
                )()
                for i in formula.late
            }
            finished = formula.finish(partials, table.count.convert(INT64), late)
            results = dict(enumerate(finished, len(formula.inputs)))
        for i, result in results.items():
            packets.store(target, at[i], result, variant.accesses[i], table.width_strides[i])

    @cuda.jit
    def teams(packed: Any, operands: Any) -> None:
        table, thread, share = unpack(packed), cuda.threadIdx.x, cuda.blockIdx.y
        at, member, column, has_work = join_team(table, operands, cuda.blockIdx.x, thread)
        total = start()
        if has_work:
            packet, end = share_of(member, share, table.packets_in_share, table.packets)
            while packet < end:
                total, packet = add_packets(table, at, total, packet, end)
            edge, end = share_of(member, share, table.edges_in_share, table.edges)
            while has_edges and edge < end:
                total, edge = add_edge(table, at, total, edge, column)

        partial = settle(total)
        distance, reach = 1 << table.low_bit, 1 << table.high_bit
        while distance < min(reach, WARP):
            partial = join_in_warp(partial, distance)
            distance *= 2
        if distance < reach:
            publish(partial, thread)
            cuda.syncthreads()
            other = thread + distance
            while member == 0 and other < thread + reach:
                partial = join_published(partial, other)
                other += distance
        if has_work and member == 0:
            write(table, at, partial, share)

    return teams


def _team_size(table: TeamsTable) -> Lanes:
    return table.count.constant(1) << table.high_bit - table.low_bit


def _moved(variant: Teams, at: Operands, offsets: Sequence[Lanes]) -> Operands:
    return tuple(
        address if access.walk == "number" else advance(address, offset)
        for address, offset, access in zip(at, offsets, variant.accesses, strict=True)
    )


def _along_run(variant: Teams, table: TeamsTable, at: Operands, elements: Lanes) -> Operands:
    return _moved(variant, at, [elements * stride for stride in table.depth_strides])


def _head(variant: Teams, table: TeamsTable, at: Operands) -> Lanes:
    """The elements from here to the first input's next aligned packet, if packets are aligned."""
    if variant.edges != "head and tail":
        return table.count.constant(0)
    shift = _storages(variant)[variant.source].raw.itemsize.bit_length() - 1
    return -at[variant.source].convert(table.count.dtype) >> shift & variant.depth - 1


def _request_packet(
    target: CudaTarget, variant: Teams, table: TeamsTable, at: Operands, index: Lanes
) -> tuple[dict[int, Pending], Lanes]:
    """The inputs' lanes, and whether the packet lies within its run."""
    nest, depth = table.reduced, variant.depth
    coordinates = coordinates_of(target, index, nest)
    at = _moved(variant, at, [offset_of(coordinates, nest, i) for i in range(len(at))])
    is_whole = target.constant(True, BOOL)
    if variant.edges == "head and tail":
        head = _head(variant, table, at)
        is_whole = (coordinates[0] + 1) * depth + head <= table.run_length
        at = _along_run(variant, table, at, where(is_whole, head, head - depth))
    lanes, storages = {}, _storages(variant)
    for i in _sources(variant):
        sides = (variant.width, table.width_strides[i]), (depth, table.depth_strides[i])
        lanes[i] = packets.request(target, at[i], storages[i], variant.accesses[i], *sides)
    return lanes, is_whole


def _edge_of_run(
    target: CudaTarget, variant: Teams, table: TeamsTable, at: Operands, edge: Lanes
) -> tuple[Operands, Lanes]:
    """Each run has two packets' worth of edges: first its head, then its tail, then spares."""
    depth, outer = variant.depth, table.reduced[1:]
    if outer:
        coordinates = coordinates_of(target, edge >> depth.bit_length(), outer)
        at = _moved(variant, at, [offset_of(coordinates, outer, i) for i in range(len(at))])
    head, place = _head(variant, table, at), edge & 2 * depth - 1
    element = where(place < head, place, place + (table.run_length - head & -depth))
    is_real = element < table.run_length
    return _along_run(variant, table, at, where(is_real, element, 0)), is_real


def _last_row(
    variant: Teams, table: TeamsTable, at: Operands, edge: Lanes, column: Lanes
) -> list[tuple[Operands, Lanes]]:
    """The short row that is left when rows are joined. It all counts as edge number 0."""
    places = []
    for lane in range(variant.width):
        is_real = (edge == 0) & (column + lane < table.run_length)
        strides = zip(table.depth_strides, table.width_strides, strict=True)
        offsets = [
            where(is_real, table.packets * down + across * lane, 0) for down, across in strides
        ]
        places.append((_moved(variant, at, offsets), is_real))
    return places


def _request_element(target: CudaTarget, variant: Teams, at: Operands) -> dict[int, Pending]:
    storages = _storages(variant)
    accesses = [*map(packets.one_element, variant.accesses, storages)]
    return {i: packets.request(target, at[i], storages[i], accesses[i]) for i in _sources(variant)}


def _burst(variant: Teams, pending: dict[int, Pending], is_real: Lanes, width: int) -> Each:
    reductions, raw = variant.formula.reductions, packets.arrived(pending)
    lifted = [*raw.values()] if variant.reads_partials else variant.formula.evaluate(raw)
    bursts = reductions.fold(lifted, width)
    return tuple(where(is_real, x, each.identity) for each, x in reductions.paired(bursts))


def _side_by_side(bursts: Sequence[Each]) -> list[Lanes]:
    return [concatenate(each) for each in zip(*bursts, strict=True)]


def _shared_pieces(
    target: CudaTarget, number: int, partial: Lanes, thread: Lanes
) -> list[tuple[Lanes, slice]]:
    """Where the lanes of a thread's partial go. Like pieces lie together, in different banks."""
    nbytes = partial.width * partial.dtype.itemsize
    piece_bytes = min(nbytes, VECTOR_BYTES)
    count = piece_bytes // partial.dtype.itemsize
    own = target.shared(f"partials{number}", THREADS * nbytes) + thread.convert(INT32) * piece_bytes
    return [
        (own + first * partial.dtype.itemsize * THREADS, slice(first, first + count))
        for first in range(0, partial.width, count)
    ]
