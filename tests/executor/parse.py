"""PTX text as functions, declarations and statements. Knows no opcode."""

import math
import re
from dataclasses import dataclass, field

import numpy as np

from .faults import Fault
from .table import DTYPES

_IGNORED = re.compile(
    r"//[^\n]*|/\*.*?\*/|\.pragma\s[^;]*;"
    r"|^[ \t]*\.(?:version|target|address_size|file|loc)\s[^\n]*",
    re.DOTALL | re.MULTILINE,
)
_LINKAGE = r"(?:\.(?:visible|extern|weak|common)\s+)*"
_FUNCTION = re.compile(
    rf"\s*{_LINKAGE}\.(?P<kind>entry|func)\s*(?:\((?P<results>[^)]*)\))?\s*(?P<name>[\w$]+)\s*"
    r"(?:\((?P<parameters>[^)]*)\))?(?P<directives>[^{;]*)(?P<end>[{;])"
)
_DECLARATION = re.compile(
    rf"{_LINKAGE}\.(?P<space>global|const|shared|local|param)\s+(?:\.align\s+(?P<align>\d+)\s+)?"
    r"\.(?P<type>\w+)\s+(?:\.ptr\s*(?:\.global\s*)?\.align\s+\d+\s+)?"
    r"(?P<name>[\w$]+)(?:\[(?P<count>\d*)\])?(?:\s*=\s*\{?(?P<values>[^{}]*)\}?)?"
)
_ITEM = re.compile(r"\s*(?:(?P<brace>[{}])|(?P<label>[\w$]+)\s*:(?!:)|(?P<statement>[^;]+);)")
_STATEMENT = re.compile(r"(?:@(?P<guard>\S+) )?(?P<opcode>[\w.:]+) ?(?P<operands>.*)")
_OPERAND = re.compile(r"\{[^}]*\}|\([^)]*\)|[^,]+")


@dataclass(frozen=True)
class Declaration:
    """A variable in memory."""

    space: str
    name: str
    size: int
    alignment: int
    initial: bytes


@dataclass(frozen=True)
class Registers:
    type: str
    names: list[str]


@dataclass(frozen=True)
class Label:
    name: str


@dataclass(frozen=True)
class Statement:
    guard: str | None
    opcode: str
    operands: list[str]
    text: str


@dataclass
class Function:
    is_entry: bool
    parameters: list[Declaration]
    results: list[Declaration]
    directives: dict[str, tuple[int, ...]]
    body: list  # Of the four classes above, with a nested list for each `{ ... }` scope.


@dataclass
class Module:
    variables: dict[str, Declaration] = field(default_factory=dict)
    functions: dict[str, Function] = field(default_factory=dict)


def parse(ptx: str) -> Module:
    text = _IGNORED.sub("", ptx).rstrip()
    module = Module()
    position = 0
    while position < len(text):
        if header := _FUNCTION.match(text, position):
            position = header.end()
            if header["end"] == "{":
                body, position = _scope(text, position)
                module.functions[header["name"]] = _function(header, body)
        else:
            item = _item(text, position)
            variable = _declaration(item[0].rstrip(";"))
            module.variables[variable.name] = variable
            position = item.end()
    return module


def literal(text: str, dtype: np.dtype) -> np.ndarray:
    """A constant as an array of one element."""
    try:
        if text[:2].lower() in ("0f", "0d"):
            width = 4 if text[1] in "fF" else 8
            value = np.frombuffer(bytes.fromhex(text[2:])[::-1], f"f{width}")
            return value.view(dtype) if width == dtype.itemsize else value.astype(dtype)
        if dtype.kind == "f":
            return np.array([float(text)], dtype)
        return np.array([int(text.rstrip("U"), 0) % 2**64], np.uint64).astype(dtype)
    except ValueError:
        raise Fault(f"unknown operand '{text}'") from None


def elements(operand: str) -> list[str]:
    """The parts of `{a,b}`, `(a,b)` or `a|b`; a plain operand is its own only part."""
    return re.findall(r"[^{}(),|]+", operand)


def _function(header: re.Match, body: list) -> Function:
    def declarations(text):
        return [_declaration(part) for part in (text or "").split(",") if part.strip()]

    directives = {
        name: tuple(int(number) for number in re.findall(r"\d+", numbers))
        for name, numbers in re.findall(r"\.(\w+)([\d,\s]*)", header["directives"])
    }
    parameters, results = (declarations(header["parameters"]), declarations(header["results"]))
    return Function(header["kind"] == "entry", parameters, results, directives, body)


def _item(text: str, position: int) -> re.Match:
    item = _ITEM.match(text, position)
    if item is None:
        raise Fault(f"unreadable PTX at '{text[position : position + 60].strip()}'")
    return item


def _scope(text: str, position: int) -> tuple[list, int]:
    """The items up to the closing brace, and the position after it."""
    items = []
    while True:
        item = _item(text, position)
        position = item.end()
        if item["brace"] == "}":
            return items, position
        if item["brace"]:
            inner, position = _scope(text, position)
            items.append(inner)
        elif item["label"]:
            items.append(Label(item["label"]))
        else:
            items.append(_statement(" ".join(item["statement"].split())))


def _statement(text: str) -> Statement | Registers | Declaration:
    if registers := re.fullmatch(r"\.reg ?\.(\w+) (.*)", text):
        names = []
        for name, count in re.findall(r"([%\w$]+)(?:<(\d+)>)?", registers[2]):
            names += [f"{name}{i}" for i in range(int(count))] if count else [name]
        if registers[1] not in DTYPES:
            raise Fault(f"unknown declaration '{text}'")
        return Registers(registers[1], names)
    if text.startswith("."):
        return _declaration(text)
    match = _STATEMENT.fullmatch(text)
    if match is None:
        raise Fault(f"unreadable PTX at '{text}'")
    operands = _OPERAND.findall(match["operands"].replace(" ", ""))
    return Statement(match["guard"], match["opcode"], operands, text)


def _declaration(text: str) -> Declaration:
    match = _DECLARATION.fullmatch(text.strip())
    if match is None or match["type"] not in DTYPES:
        raise Fault(f"unknown declaration '{text.strip()[:100]}'")
    dtype = DTYPES[match["type"]]
    values = match["values"].split(",") if match["values"] else []
    count = 1 if match["count"] is None else int(match["count"] or len(values))
    initial = b"".join(literal(value.strip(), dtype).tobytes() for value in values)
    alignment = math.lcm(int(match["align"] or 1), dtype.itemsize)
    return Declaration(match["space"], match["name"], count * dtype.itemsize, alignment, initial)
