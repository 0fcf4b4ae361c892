"""Splits a graph around its library ops, into pieces that run one after another.

Library ops run in the order in which they were called. All other work is put off for as long as it
can be, so that it falls into few fused pieces, unless putting it off would hold on to memory.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from phikit.dtypes import compute_dtype
from phikit.errors import TraceError
from phikit.meta import Inference
from phikit.trace.graph import DIMS, INPUT, RESHAPE, RESULT, SLICE, VIEWS, Graph, LibraryCall, Node

MOST_HELD = 2
"""A value that is put off may hold on to this many times its own bytes."""


class Piece(NamedTuple):
    """Values are numbered by their nodes, and then come those of the outputs that are new."""

    work: Graph | Node
    """A fused graph, or the node of a library op or of a view."""
    reads: tuple[int, ...]
    writes: tuple[int | None, ...]
    """None for a result that nothing needs."""
    frees: tuple[int, ...] = ()


class Split(NamedTuple):
    inputs: tuple[int, ...]
    pieces: tuple[Piece, ...]
    outputs: tuple[int, ...]


def split(graph: Graph, leader: int) -> Split:
    """A fused piece that reads no array is given the input `leader`, and runs where that is."""
    return _Splitter(graph, leader).finish()


class _Splitter:
    def __init__(self, graph: Graph, leader: int) -> None:
        self.nodes, self.outputs = graph
        self.live = graph.needed_for(graph.outputs)
        inputs = {node.detail: p for p, node in enumerate(self.nodes) if node.op == INPUT}
        self.inputs, self.leader = tuple(inputs[i] for i in sorted(inputs)), inputs[leader]
        self.graph, self.stored = graph, set(self.inputs)
        self.pieces: list[Piece] = []
        self.last_use = {each: p for p in self.live for each in self.nodes[p].arguments}
        self.last_use |= dict.fromkeys(self.outputs, len(self.nodes))
        self.calls = [p for p in self.live if type(self.nodes[p].detail) is LibraryCall]
        operands = [each for call in self.calls for each in self.nodes[call].arguments]
        self.handed_on = set(map(self._base_of, (*operands, *self.outputs)))
        """The values that are needed in memory sooner or later, and in their own dtype."""

    def finish(self) -> Split:
        for call in self.calls:
            self._prepare(call)
            self._call(call)
        outputs = self._place_outputs()
        needed, pieces = {*outputs, None}, []
        for piece in reversed(self.pieces):
            frees = {*piece.reads, *piece.writes} - needed
            needed = (needed - {*piece.writes}) | {*piece.reads, None}
            pieces.append(piece._replace(frees=tuple(x for x in frees if x is not None)))
        return Split(self.inputs, tuple(reversed(pieces)), outputs)

    def _views_down_from(self, position: int) -> list[int]:
        """A value and those that it is a view of, down to one that is best made as it stands."""
        chain = [position]
        while self.nodes[chain[-1]].op in VIEWS:
            chain += self.nodes[chain[-1]].arguments
        root = self.nodes[chain[-1]]
        if root.op == INPUT and not root.shape:  # It may be passed by value.
            return chain[:1]
        if root.op in (INPUT, RESULT):
            return chain
        # A kernel writes any shape at no cost, where reshaping its result might copy.
        reshapes = (i for i, each in enumerate(chain) if self.nodes[each].op == RESHAPE)
        return chain[: next(reshapes, len(chain)) + 1]

    def _base_of(self, position: int) -> int:
        return self._views_down_from(position)[-1]

    def _prepare(self, call: int) -> None:
        """Compute a library op's operands, and whatever else is best done now."""
        waiting = [
            each
            for each in dict.fromkeys(self._base_of(p) for p in self._outlasting(call))
            if each not in self.stored
        ]
        roots = [*map(self._base_of, self.nodes[call].arguments)]
        roots += [p for p in waiting if self._held_by(p, call) > MOST_HELD * self._bytes_of(p)]
        roots = [each for each in roots if each not in self.stored]
        if not roots:
            return
        # A result of the same shape takes no kernel of its own.
        shapes = {self.nodes[each].shape for each in roots}
        roots += [p for p in waiting if self.nodes[p].shape in shapes and self._pays_to_store(p)]
        later = self._cone(set(waiting) - set(roots), also_stored=roots)
        roots += [p for p in self._cone(roots) if p in later and _is_reduction(self.nodes[p])]
        roots = [each for each in dict.fromkeys(roots) if each not in self.stored]
        self._fuse(roots, roots)
        self.stored.update(roots)

    def _outlasting(self, call: int) -> list[int]:
        return [p for p in self.live if p < call < self.last_use[p]]

    def _cone(self, roots: Iterable[int], also_stored: Iterable[int] = ()) -> list[int]:
        """All that computing these takes, down to and with the values that are in memory."""
        return self.graph.needed_for(roots, known=self.stored.union(also_stored))

    def _bytes_of(self, position: int) -> int:
        node = self.nodes[position]
        return math.prod(1 if n is None else n for n in node.shape) * node.dtype.itemsize

    def _held_by(self, position: int, call: int) -> int:
        """The bytes of the intermediates that only values like this one keep from being freed."""
        return sum(
            self._bytes_of(each)
            for each in self._cone([position])
            if each in self.stored and self.nodes[each].op != INPUT and self.last_use[each] < call
        )

    def _pays_to_store(self, position: int) -> bool:
        read = sum(self._bytes_of(each) for each in self._cone([position]) if each in self.stored)
        return position in self.handed_on or read >= 2 * self._bytes_of(position)

    def _fuse(self, roots: Sequence[int], writes: Sequence[int]) -> None:
        cone = self._cone(roots)
        reads = [each for each in cone if each in self.stored]
        if all(self.nodes[each].op == INPUT and not self.nodes[each].shape for each in reads):
            reads = [*{self.leader, *reads}]
        order = [*reads, *(each for each in cone if each not in self.stored)]
        new = {position: index for index, position in enumerate(order)}
        nodes = [Node(INPUT, (), *self._known(each)[2:4], new[each]) for each in reads]
        for node in map(self._known, order[len(reads) :]):
            nodes.append(node._replace(arguments=tuple(new[each] for each in node.arguments)))
        outputs = []
        for root, written in zip(roots, writes, strict=True):
            shape, dtype = self.nodes[root][2:4]
            if root == written and root not in self.handed_on and compute_dtype(dtype) != dtype:
                # Only fused pieces read it, and among those a narrow float stays wide.
                dims = tuple(range(len(shape)))
                nodes.append(Node(DIMS, (new[root],), shape, compute_dtype(dtype), dims))
                outputs.append(len(nodes) - 1)
            else:
                outputs.append(new[root])
        self.pieces.append(Piece(Graph(tuple(nodes), tuple(outputs)), tuple(reads), tuple(writes)))

    def _known(self, position: int) -> Node:
        node = self.nodes[position]
        if None in node.shape:
            makers = [self.nodes[each].op for each in self.calls if each < position]
            raise TraceError(
                f"what follows {' or '.join(dict.fromkeys(makers))} has a size that depends on "
                "the data, expected known sizes; that can be run, but not planned ahead"
            )
        return node

    def _view(self, position: int) -> None:
        for each in reversed(self._views_down_from(position)[:-1]):
            node = self._known(each)
            self.pieces.append(Piece(node, node.arguments, (each,)))

    def _call(self, call: int) -> None:
        node = self.nodes[call]
        for each in dict.fromkeys(node.arguments):
            self._view(each)
        results = {self.nodes[p].detail: p for p in self.live if self.nodes[p].arguments == (call,)}
        writes = tuple(map(results.get, range(len(node.detail.results))))
        self.pieces.append(Piece(node, node.arguments, writes))
        self.stored.update(results.values())

    def _place_outputs(self) -> tuple[int, ...]:
        """Each is new memory: all of a stored value that no other output has, or a kernel's."""
        taken, outputs, computed = set(self.inputs), [], {}
        for index, output in enumerate(self.outputs):
            *views, base = self._views_down_from(output)
            nodes = [self.nodes[each] for each in views]
            is_whole = not any(node.op == SLICE or node.view.repeats for node in nodes)
            if is_whole and base in self.stored - taken:
                taken.add(base)
                self._view(output)
                outputs.append(output)
            else:
                outputs.append(len(self.nodes) + index)
                computed[outputs[-1]] = output
        if computed:
            self._fuse([*computed.values()], [*computed])
        return tuple(outputs)


def _is_reduction(node: Node) -> bool:
    return type(node.detail) is Inference and node.detail.reduced is not None
