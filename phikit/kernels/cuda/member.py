"""One thread's place in a team, and its walk through the elements that fall to it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from phikit.kernels.cuda import packets
from phikit.kernels.cuda.packets import (
    Operands,
    Pending,
    Side,
    advance,
    coordinates_of,
    least,
    offset_of,
)
from phikit.kernels.cuda.target import CudaTarget
from phikit.kernels.cuda.variants import Access, Nest, Teams, TeamsTable
from phikit.kernels.lanes import Lanes, repeat_while, where

State = tuple[Lanes, ...]


@dataclass
class Piece:
    """A packet, or a single element at an edge. Even one that is not real is safe to load."""

    at: Operands
    is_real: Lanes
    width: int
    depth: int
    accesses: Sequence[Access]
    loaded: dict[int, Pending] = field(default_factory=dict)


class Member:
    def __init__(
        self,
        target: CudaTarget,
        variant: Teams,
        table: TeamsTable,
        at: Operands,
        position: Sequence[Lanes],
    ) -> None:
        self.target, self.variant, self.table = target, variant, table
        self.storages = [*variant.job.storages, *variant.job.partials]
        block, self.share, self.thread = (x.convert(table.count.dtype) for x in position)
        low, high, one = table.low_bit, table.high_bit, table.count.constant(1)
        self.number, self.team_size = (self.thread & (one << high) - 1) >> low, one << high - low
        team = (self.thread & (one << low) - 1) | (self.thread >> high << low)
        result = block * table.results_in_block + team
        self.has_work = (team < table.results_in_block) & (result < table.results)
        coordinates = coordinates_of(target, where(self.has_work, result, 0), table.kept)
        self.at = self._through(table.kept, coordinates, at)
        self.column = coordinates[0] * variant.width
        self._held: list[Piece] = []
        if variant.holds:
            first, end = self._share_of(table.packets_in_share, table.packets)
            self._held = self._round(first, end, spare=first.constant(0))

    def results(self, skipped: Lanes | None = None) -> Piece:
        """The team's packet of results, or the one `skipped` places further across."""
        at = self.at if skipped is None else self._moved(self.at, skipped, self.table.width_strides)
        is_real = self.has_work & (self.number == 0)
        return Piece(at, is_real, self.variant.width, 1, self.variant.accesses)

    def walk(self, visit: Callable[[State, Sequence[Piece]], State], state: State = ()) -> State:
        """Take `state` through all of this member's pieces, a few at a time."""
        variant, table = self.variant, self.table

        def loop(
            bounds: tuple[Lanes, Lanes], step: int, pieces_at: Callable[[Lanes, Lanes], list[Piece]]
        ) -> State:
            def turn(first: Lanes, *current: Lanes) -> State:
                return first + self.team_size * step, *visit(current, pieces_at(first, end))

            first, end = bounds
            return repeat_while(lambda first, *_: first < end, turn, (first, *state))[1:]

        if variant.holds:
            state = visit(state, self._held)
        else:
            bounds = self._share_of(table.packets_in_share, table.packets)
            state = loop(bounds, variant.unroll, lambda first, end: self._round(first, end, first))
        if variant.edges != "none":
            edges = self._last_row if variant.edges == "last row" else self._edge_of_run
            bounds = self._share_of(table.edges_in_share, table.edges)
            state = loop(bounds, 1, lambda edge, _: edges(edge))
        return state

    def request(self, pieces: Iterable[Piece], operands: Sequence[int]) -> None:
        """Start the loads that these pieces still lack."""
        for piece in pieces:
            for i in operands:
                if i not in piece.loaded:
                    place = piece.at[i], self.storages[i], piece.accesses[i]
                    piece.loaded[i] = packets.request(self.target, *place, *self._sides(piece, i))

    def store(self, piece: Piece, values: dict[int, Lanes]) -> None:
        with self.target.only_if(piece.is_real):
            for i, x in values.items():
                if i >= 0:
                    sides = self._sides(piece, i)
                    packets.store(self.target, piece.at[i], x, piece.accesses[i], *sides)

    def _sides(self, piece: Piece, operand: int) -> tuple[Side, Side]:
        across, along = self.table.width_strides[operand], self.table.depth_strides[operand]
        return (piece.width, across), (piece.depth, along)

    def _share_of(self, length: Lanes, whole: Lanes) -> tuple[Lanes, Lanes]:
        first = self.share * length
        return first + self.number, where(self.has_work, least(first + length, whole), 0)

    def _round(self, first: Lanes, end: Lanes, spare: Lanes) -> list[Piece]:
        """Past the end the packet `spare` is loaded instead, so that no branch parts the loads."""
        indices = [first + self.team_size * packet for packet in range(self.variant.unroll)]
        return [self._packet(where(index < end, index, spare), index < end) for index in indices]

    def _packet(self, index: Lanes, is_real: Lanes) -> Piece:
        variant, table, depth = self.variant, self.table, self.variant.depth
        coordinates = coordinates_of(self.target, index, table.reduced)
        at = self._through(table.reduced, coordinates, self.at)
        if variant.edges == "head and tail":
            head = self._head(at)
            is_whole = (coordinates[0] + 1) * depth + head <= table.run_length
            at = self._moved(at, where(is_whole, head, head - depth), table.depth_strides)
            is_real &= is_whole
        return Piece(at, is_real, variant.width, depth, variant.accesses)

    def _head(self, at: Operands) -> Lanes:
        """The elements from here to the source's next aligned packet, if packets are aligned."""
        variant, count = self.variant, self.table.count
        if variant.edges != "head and tail":
            return count.constant(0)
        shift = self.storages[variant.source].raw.itemsize.bit_length() - 1
        return -at[variant.source].convert(count.dtype) >> shift & variant.depth - 1

    def _edge_of_run(self, edge: Lanes) -> list[Piece]:
        """Each run has two packets' worth of edges: first its head, then its tail, then spares."""
        table, at, depth = self.table, self.at, self.variant.depth
        if outer := table.reduced[1:]:
            coordinates = coordinates_of(self.target, edge >> depth.bit_length(), outer)
            at = self._through(outer, coordinates, at)
        head, place = self._head(at), edge & 2 * depth - 1
        element = where(place < head, place, place + (table.run_length - head & -depth))
        is_real = element < table.run_length
        at = self._moved(at, where(is_real, element, 0), table.depth_strides)
        return [self._element(at, is_real)]

    def _last_row(self, edge: Lanes) -> list[Piece]:
        """The short row that is left when rows are joined. It all counts as edge number 0."""
        table, pieces = self.table, []
        for lane in range(self.variant.width):
            is_real = (edge == 0) & (self.column + lane < table.run_length)
            at = self._moved(self.at, where(is_real, table.packets, 0), table.depth_strides)
            at = self._moved(at, is_real.convert(edge.dtype) * lane, table.width_strides)
            pieces.append(self._element(at, is_real))
        return pieces

    def _element(self, at: Operands, is_real: Lanes) -> Piece:
        accesses = [*map(packets.one_element, self.variant.accesses, self.storages)]
        return Piece(at, is_real, 1, 1, accesses)

    def _through(self, nest: Nest, coordinates: Sequence[Lanes], at: Operands) -> Operands:
        return self._advanced(at, lambda operand: offset_of(coordinates, nest, operand))

    def _moved(self, at: Operands, count: Lanes, strides: Sequence[Lanes]) -> Operands:
        return self._advanced(at, lambda operand: count * strides[operand])

    def _advanced(self, at: Operands, offset: Callable[[int], Lanes]) -> Operands:
        return tuple(
            at[i] if access.walk == "number" else advance(at[i], offset(i))
            for i, access in enumerate(self.variant.accesses)
        )
