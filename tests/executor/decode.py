"""Turns a parsed kernel into a program: names resolved, calls inlined, opcodes looked up."""

import functools
import re
from collections import ChainMap
from collections.abc import Callable

import numpy as np

from . import conversions, floats, integers, warps  # noqa: F401  (They fill the table.)
from .batch import SPECIAL_REGISTERS, WARP, Register
from .faults import Fault, LaneFault
from .memory import WIDEST_ACCESS
from .parse import Declaration, Function, Label, Module, Registers, Statement, elements, literal
from .program import BasicBlock, Instruction, Program, Variable
from .table import DTYPES, look_up, pack, unpack

# Cache hints change no value.
_ACCESS = re.compile(
    r"(?P<kind>ld|st)(?:\.volatile)?(?:\.(?P<space>global|shared|local|const|param))?"
    r"(?:\.(?:nc|ca|cg|cs|lu|cv|wb|wt|L1::no_allocate|L1::evict_(?:normal|first|last)"
    r"|L2::(?:64|128|256)B))*"
    r"(?:\.v(?P<count>[24]))?\.(?P<type>[bsu](?:8|16|32|64)|f32|f64)"
)
_ADDRESS = re.compile(r"\[([^+\]]+)(?:\+(-?\w+))?\]")
_SHUFFLE = re.compile(r"shfl\.sync\.(up|down|bfly|idx)\.b32")
_VOTE = re.compile(r"vote\.sync\.(?:(all|any|uni)\.pred|(ballot)\.b32)")


def decode(module: Module, entry: Function) -> Program:
    return _Decoder(module).kernel(entry)


class _Decoder:
    def __init__(self, module: Module):
        self._module = module
        self._program = Program()
        self._module_names: dict[str, Variable] = {}
        self._names: ChainMap = ChainMap()
        self._carry = Register(DTYPES["pred"])
        self._exit = BasicBlock()
        self._call_stack: list[tuple[Function, BasicBlock]] = []
        self._start(BasicBlock())

    def kernel(self, entry: Function) -> Program:
        parameters = {}
        for index, declaration in enumerate(entry.parameters):
            parameters[declaration.name] = self._program.place(declaration, "param")
            parameters[declaration.name].argument = index
        self._inline(entry, parameters, self._exit)
        self._program.mark_temporaries()
        return self._program

    # Structure

    def _start(self, block: BasicBlock) -> None:
        block.position = len(self._program.blocks)
        self._program.blocks.append(block)
        self._block = block

    def _inline(self, function: Function, parameters: dict, after: BasicBlock) -> None:
        outer, self._names = self._names, ChainMap(parameters)
        self._call_stack.append((function, after))
        self._scope(function.body)
        self._call_stack.pop()
        self._names = outer
        self._start(after)

    def _scope(self, items: list) -> None:
        labels = {item.name: BasicBlock() for item in items if isinstance(item, Label)}
        self._names = self._names.new_child(labels)
        for item in items:
            if isinstance(item, Statement):
                try:
                    self._statement(item)
                except Fault as fault:
                    raise Fault(f"{fault}, in `{item.text}`") from None
            elif isinstance(item, Label):
                self._start(self._names[item.name])
            elif isinstance(item, Registers):
                dtype = DTYPES[item.type if item.type == "pred" else _bit_type(item.type)]
                self._names.update({name: Register(dtype) for name in item.names})
            elif isinstance(item, Declaration):
                # The arguments and results of a call are private to a thread, like local memory.
                space = "local" if item.space == "param" else item.space
                self._names[item.name] = self._program.place(item, space)
            else:
                self._scope(item)
        self._names = self._names.parents

    def _statement(self, statement: Statement) -> None:
        opcode, guard = statement.opcode, statement.guard
        if opcode in ("bra", "bra.uni", "ret", "exit"):
            self._begin(opcode, statement.text)
            self._jump(self._destination(statement), guard)
        elif guard:
            # A predicated instruction is one that the other lanes jump over.
            after = BasicBlock()
            self._begin("", statement.text)
            self._jump(after, guard[1:] if guard.startswith("!") else f"!{guard}")
            self._unguarded(statement)
            self._start(after)
        else:
            self._unguarded(statement)

    def _begin(self, opcode: str, text: str) -> None:
        self._instruction = Instruction(opcode, text)
        self._block.instructions.append(self._instruction)

    def _destination(self, statement: Statement) -> BasicBlock:
        if statement.opcode == "exit":
            return self._exit
        if statement.opcode == "ret":
            return self._call_stack[-1][1]
        target = self._names.get(statement.operands[0])
        if not isinstance(target, BasicBlock):
            raise Fault(f"unknown label '{statement.operands[0]}'")
        return target

    def _jump(self, target: BasicBlock, guard: str | None) -> None:
        self._block.target = target
        self._block.condition = self._reader(guard, "pred") if guard else None
        self._start(BasicBlock())

    def _unguarded(self, statement: Statement) -> None:
        opcode, operands = statement.opcode, statement.operands
        if warp_operation := _warp_operation(opcode):
            self._start(BasicBlock())
        self._begin(opcode, statement.text)
        if warp_operation:
            self._warp_instruction(*warp_operation, operands)
        elif opcode in ("call", "call.uni"):
            self._call(operands)
        elif opcode in ("bar.sync", "barrier.sync", "barrier.sync.aligned"):
            if operands != ["0"]:
                raise Fault("unsupported barrier: only barrier 0 of the whole block is known")
            self._block.ends_at_barrier = True
            self._start(BasicBlock())
        elif opcode == "trap":
            self._instruction.run = _trap
        elif access := _ACCESS.fullmatch(opcode):
            self._access(access, operands)
        elif opcode in ("mov.b16", "mov.b32", "mov.b64") and "{" in statement.text:
            self._move_parts(opcode[4:], *operands)
        else:
            self._compute(opcode, operands)

    def _call(self, operands: list[str]) -> None:
        results = elements(operands[0]) if operands[0].startswith("(") else []
        name, *arguments = operands[1:] if results else operands
        function = self._module.functions.get(name)
        if function is None or any(function is caller for caller, _ in self._call_stack):
            raise Fault(f"unsupported call: '{name}' is external, indirect or recursive")
        formal = function.results + function.parameters
        actual = results + elements("".join(arguments))
        bound = {f.name: self._names[a] for f, a in zip(formal, actual, strict=True)}
        self._inline(function, bound, BasicBlock())

    # Operands

    def _resolve(self, name: str):
        """What a name stands for. Only the module's variables that get used take up memory."""
        if (known := self._names.get(name)) is not None:
            return known
        if name in self._module.variables and name not in self._module_names:
            declaration = self._module.variables[name]
            self._module_names[name] = self._program.place(declaration, declaration.space)
        return self._module_names.get(name)

    def _reader(self, operand: str, type_: str) -> Callable:
        dtype = DTYPES[type_]
        if operand.startswith("!"):
            read = self._reader(operand[1:], type_)
            return lambda batch: ~read(batch)
        if operand in SPECIAL_REGISTERS:
            return lambda batch: batch.special_register(operand).astype(dtype)
        source = self._resolve(operand)
        if isinstance(source, Register):
            self._instruction.reads.append(source)
            return lambda batch: source.read(batch, dtype)
        if isinstance(source, Variable):
            operand = str(source.address)
        constant = literal(str(WARP) if operand == "WARP_SZ" else operand, dtype)
        return lambda batch: constant

    def _writers(self, operand: str) -> list[Register]:
        registers = [
            Register(DTYPES["b64"]) if name == "_" else self._resolve(name)
            for name in elements(operand)
        ]
        if not all(isinstance(register, Register) for register in registers):
            raise Fault(f"unknown register in '{operand}'")
        self._instruction.writes += registers
        return registers

    def _readers(self, operands: list[str], types) -> list[Callable]:
        if len(operands) != len(types):
            raise Fault(f"unknown form: {len(operands)} source operands, expected {len(types)}")
        return [self._reader(*pair) for pair in zip(operands, types, strict=True)]

    # Instructions

    def _apply(self, function: Callable, readers: list, targets: list[Register]) -> None:
        def run(batch, memory):
            _write(batch, targets, function(*[read(batch) for read in readers]))

        self._instruction.run = run

    def _compute(self, opcode: str, operands: list[str]) -> None:
        operation = look_up(opcode)
        readers = self._readers(operands[1:], operation.operands)
        targets = self._writers(operands[0])
        self._names["%carry"] = self._carry
        if operation.reads_carry:
            readers.append(self._reader("%carry", "pred"))
        if operation.writes_carry:
            targets += self._writers("%carry")
        self._apply(operation.function, readers, targets)

    def _move_parts(self, type_: str, target: str, source: str) -> None:
        sources, targets = elements(source), self._writers(target)
        part = f"b{int(type_[1:]) // max(len(sources), len(targets))}"
        if len(sources) > 1:
            self._apply(pack, self._readers(sources, [part] * len(sources)), targets)
        else:
            split = functools.partial(unpack, dtype=DTYPES[part])
            self._apply(split, self._readers(sources, [type_]), targets)

    def _warp_instruction(self, function: Callable, types: list[str], operands: list[str]) -> None:
        has_result = function is not warps.synchronize
        readers = self._readers(operands[1:] if has_result else operands, types)
        targets = self._writers(operands[0]) if has_result else []
        self._block.members = readers[-1]

        def run(batch, memory):
            _write(batch, targets, function(batch, *[read(batch) for read in readers]))

        self._instruction.run = run

    def _access(self, access: re.Match, operands: list[str]) -> None:
        is_load, space, type_ = access["kind"] == "ld", access["space"], access["type"]
        data, address = operands if is_load else reversed(operands)
        dtype, count = DTYPES[type_], int(access["count"] or 1)
        width = dtype.itemsize * count
        parts = _ADDRESS.fullmatch(address)
        if parts is None or width > WIDEST_ACCESS or len(elements(data)) != count:
            raise Fault("unknown form of load or store")
        base, offset = self._resolve(parts[1]), int(parts[2] or "0", 0)
        if isinstance(base, Variable) and space in (None, "param"):
            space = base.space
            is_argument = is_load and base.argument is not None
            if is_argument and 0 <= offset <= base.declaration.size - width:
                self._load_argument(base.argument, offset, dtype, self._writers(data))
                return
        if space in (None, "shared"):
            self._program.narrowest_shared_access = min(
                self._program.narrowest_shared_access, width
            )
        read_address = self._address_reader(parts[1], offset)
        if is_load:
            targets = self._writers(data)

            def run(batch, memory):
                _write(
                    batch, targets, unpack(memory.load(space, read_address(batch), width), dtype)
                )
        else:
            readers = self._readers(elements(data), [type_] * count)

            def run(batch, memory):
                values = np.empty((len(batch.lanes), count), dtype)
                for column, read in enumerate(readers):
                    values[:, column] = read(batch)
                memory.store(space, read_address(batch), values)

        self._instruction.run = run

    def _address_reader(self, base: str, offset: int) -> Callable:
        register = self._resolve(base)
        type_ = f"u{8 * register.dtype.itemsize}" if isinstance(register, Register) else "u64"
        read, step = self._reader(base, type_), literal(str(offset), DTYPES[type_])
        return lambda batch: batch.spread((read(batch) + step).astype(np.uint64, copy=False))

    def _load_argument(self, index: int, offset: int, dtype, targets: list[Register]) -> None:
        """Every thread reads the same value, so it stays one element for all lanes."""

        def run(batch, memory):
            values = np.frombuffer(memory.arguments[index], dtype, len(targets), offset)
            _write(batch, targets, tuple(values[:, None]))

        self._instruction.run = run


def _bit_type(type_: str) -> str:
    return f"b{8 * DTYPES[type_].itemsize}"


def _warp_operation(opcode: str) -> tuple[Callable, list[str]] | None:
    """The function and operand types of an instruction that ends in a member mask."""
    if match := _SHUFFLE.fullmatch(opcode):
        return functools.partial(warps.shuffle, match[1]), ["b32"] * 4
    if match := _VOTE.fullmatch(opcode):
        return functools.partial(warps.vote, match[1] or match[2]), ["pred", "b32"]
    if opcode == "bar.warp.sync":
        return warps.synchronize, ["b32"]
    return None


def _write(batch, targets: list[Register], results) -> None:
    if type(results) is not tuple:
        results = (results,)
    # The second results of `setp` and `shfl` are optional.
    for register, values in zip(targets, results, strict=False):
        register.write(batch, values)


def _trap(batch, memory):
    raise LaneFault("trap")
