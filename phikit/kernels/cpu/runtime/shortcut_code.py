"""The compiled entry point that `shortcut` describes. Objects and memory are both addresses."""

from phikit.arrays.host import DATA_OFFSET
from phikit.kernels.cpu.runtime import shortcut as at
from phikit.kernels.cpu.runtime.words import (
    call_address,
    external,
    inline,
    read,
    read_int,
    stack,
    write,
)
from phikit.kernels.cpu.target import WORD
from phikit.kernels.cpu.variants import POINTERS, SCRATCH, STATUS

KEY_WORDS = 512
LONGEST_ATTRIBUTE = 64
C_INT = 0xFFFFFFFF
"""A function that returns a C int leaves the rest of the register undefined."""

# Fields of an ndarray, counted from its data pointer, and of DLPack's DLTensor.
DATA, RANK, SHAPE, STRIDES, _BASE, DTYPE, FLAGS = range(7)
WRITABILITY = 0x80000400
DL_DATA, DL_DEVICE, DL_RANK_AND_DTYPE, DL_SHAPE, DL_STRIDES, DL_OFFSET, DL_WORDS = range(7)
DL_COMPLEX = 5

incref, decref, clear_error = external("Py_IncRef"), external("Py_DecRef"), external("PyErr_Clear")
is_subtype, is_true = external("PyType_IsSubtype"), external("PyObject_IsTrue")
get_item, get_attribute = external("PyObject_GetItem"), external("PyObject_GetAttr")
length_of, item_at = external("PySequence_Size"), external("PySequence_GetItem")
call, call_method = external("PyObject_Vectorcall"), external("PyObject_VectorcallMethod")
get_variable, new_bytes = external("PyContextVar_Get"), external("PyBytes_FromStringAndSize")
release_gil, acquire_gil = external("PyEval_SaveThread"), external("PyEval_RestoreThread")
malloc, free, no_memory = map(external, ("PyMem_Malloc", "PyMem_Free", "PyErr_NoMemory"))

reserve_key, reserve_view, reserve_word = stack(KEY_WORDS), stack(DL_WORDS), stack(1)
reserve_frame, reserve_numbers = stack(POINTERS + at.MAX_OPERANDS + 1), stack(2 * at.MAX_OPERANDS)


def enter(own: int, arguments: int, count: int) -> int:
    own, key, frame = _data_of(own), reserve_key(), reserve_frame()
    shared, pointers = _data_of(read(own, at.SHARED)), frame + POINTERS * WORD
    length = _fingerprint(own, shared, arguments, count, key, pointers)
    if length:
        fingerprint = new_bytes(key, length * WORD)
        if not fingerprint:
            return 0
        record = get_item(read(shared, at.SHORTCUTS), fingerprint)
    else:
        fingerprint, record = read(shared, at.NONE), 0
        incref(fingerprint)
    operands = read(own, at.OPERANDS)
    if record and _prepare(shared, _data_of(record), arguments, operands, pointers):
        result = _replay(shared, _data_of(record), read(arguments, operands), operands, frame)
    else:
        clear_error()
        write(key, 0, fingerprint)
        _copy(arguments, key + WORD, count)
        result = call(read(own, at.FALLBACK), key, count + 1, 0)
    decref(record)
    decref(fingerprint)
    return result


@inline
def _data_of(array: int) -> int:
    return read(array + DATA_OFFSET, DATA)


@inline
def _type_of(thing: int) -> int:
    return read(thing + DATA_OFFSET, -1)


@inline
def _identity(reference: int) -> int:
    """Give up a new reference to an object that something else keeps alive."""
    decref(reference)
    return reference


@inline
def _copy(source: int, destination: int, count: int) -> None:
    while count > 0:
        count -= 1
        write(destination, count, read(source, count))


@inline
def _fingerprint(own: int, shared: int, arguments: int, count: int, key: int, pointers: int) -> int:
    """Fill in the key and the arrays' pointers. Returns the key's length, or 0 on failure."""
    write(key, 0, own)
    length = 1
    while read(own, at.VARIABLES + length - 1):
        get_variable(read(own, at.VARIABLES + length - 1), 0, key + length * WORD)
        decref(read(key, length))
        length += 1
    index = 0
    while index < count:
        argument, place = read(arguments, index), key + length * WORD
        if length > KEY_WORDS - 2 * LONGEST_ATTRIBUTE - 8:
            return 0
        if index <= read(own, at.OPERANDS):
            words = _describe_operand(shared, argument, place, pointers + index * WORD)
        else:
            words = _describe_attribute(shared, argument, place)
        if not words:
            return 0
        index, length = index + 1, length + words
    return length


@inline
def _describe_operand(shared: int, operand: int, place: int, pointer: int) -> int:
    kind, tensor = _type_of(operand), read(shared, at.TENSOR)
    write(place, 0, kind)
    if is_subtype(kind, read(shared, at.ARRAY)) & C_INT:
        fields, words = operand + DATA_OFFSET, 3
        rank, shape, strides = read_int(fields, RANK), read(fields, SHAPE), read(fields, STRIDES)
        write(place, 1, read(fields, DTYPE))
        write(place, 2, rank << 32 | read_int(fields, FLAGS) & WRITABILITY)
        write(pointer, 0, read(fields, DATA))
    elif tensor and is_subtype(kind, tensor) & C_INT:
        write(place, 1, _identity(get_attribute(operand, read(shared, at.REQUIRES_GRAD))))
        write(pointer, 0, operand)
        write(place, 2, read(place, 1) and _ask(shared, at.IS_NEG, pointer))
        view, words = reserve_view(), 6
        if (
            not read(place, 2)
            or call_address(read(shared, at.DESCRIBE_TENSOR), operand, view) & C_INT
        ):
            return 0
        rank, shape = read_int(view, DL_RANK_AND_DTYPE), read(view, DL_SHAPE)
        strides = read(view, DL_STRIDES)
        write(place, 3, read(view, DL_DEVICE))
        write(place, 4, read(view, DL_RANK_AND_DTYPE))
        is_complex = read(view, DL_RANK_AND_DTYPE) >> 32 & 0xFF == DL_COMPLEX
        write(place, 5, _ask(shared, at.IS_CONJ, pointer) if is_complex else 1)
        write(pointer, 0, read(view, DL_DATA) + read(view, DL_OFFSET))
        if rank > LONGEST_ATTRIBUTE or not read(place, 5) or not read(view, DL_DATA):
            return 0
    else:
        return 1
    _copy(shape, place + words * WORD, rank)
    _copy(strides, place + (words + rank) * WORD, rank)
    return words + 2 * rank


@inline
def _ask(shared: int, method: int, tensor_at: int) -> int:
    return _identity(call_method(read(shared, method), tensor_at, 1, 0))


@inline
def _describe_attribute(shared: int, attribute: int, place: int) -> int:
    kind = _type_of(attribute)
    if kind != read(shared, at.TUPLE) and kind != read(shared, at.LIST):
        write(place, 0, attribute)
        return 1
    index = length = length_of(attribute)
    if length > LONGEST_ATTRIBUTE:
        return 0
    write(place, 0, kind)
    write(place, 1, length)
    while index > 0:
        index -= 1
        write(place, 2 + index, _identity(item_at(attribute, index)))
    return 2 + length


@inline
def _prepare(shared: int, record: int, arguments: int, operands: int, pointers: int) -> bool:
    """Convert the numbers, and make the checks that a fingerprint cannot settle."""
    numbers, has_out = reserve_numbers(), read(record, at.ALLOCATE) == 0
    of_out = record + (at.ARGUMENTS + operands * at.ARGUMENT_WORDS) * WORD
    index = 0
    while index < operands + has_out:
        facts = record + (at.ARGUMENTS + index * at.ARGUMENT_WORDS) * WORD
        if read(facts, at.NUMBER_DTYPE):
            number, pack = numbers + 2 * WORD * index, read(shared, at.PACK)
            if (
                call_address(pack, read(facts, at.NUMBER_DTYPE), number, read(arguments, index))
                & C_INT
            ):
                return False
            write(pointers, index, number)
        elif has_out and index < operands:
            distance = read(pointers, index) - read(pointers, operands)
            is_before = distance + read(facts, at.HIGH) <= read(of_out, at.LOW)
            is_after = distance + read(facts, at.LOW) >= read(of_out, at.HIGH)
            if not (is_before or is_after or (distance == 0 and read(facts, at.MAY_ALIAS) != 0)):
                return False
        if read(facts, at.GUARD):
            verdict = _identity(call(read(facts, at.GUARD), arguments + index * WORD, 1, 0))
            if not verdict or not is_true(verdict) & C_INT:
                return False
        index += 1
    return True


@inline
def _replay(shared: int, record: int, out: int, operands: int, frame: int) -> int:
    """The result as a new reference, or 0 with an exception set."""
    if read(record, at.ALLOCATE):
        result = call(read(record, at.ALLOCATE), 0, 0, 0)
        if not result:
            return 0
        if _type_of(result) == read(shared, at.ARRAY):
            write(frame, POINTERS + operands, _data_of(result))
        else:
            view = reserve_view()
            if call_address(read(shared, at.DESCRIBE_TENSOR), result, view) & C_INT:
                decref(result)
                return 0
            write(frame, POINTERS + operands, read(view, DL_DATA) + read(view, DL_OFFSET))
    else:
        result = out
        incref(result)

    if not _launch(shared, record, frame):
        decref(result)
        return 0
    if read(frame, STATUS) and not _identity(call(read(record, at.REPORT), 0, 0, 0)):
        decref(result)
        return 0
    if read(record, at.PRESENT):
        array = reserve_word()
        write(array, 0, result)
        result = call(read(record, at.PRESENT), array, 1, 0)
        decref(read(array, 0))
    return result


@inline
def _launch(shared: int, record: int, frame: int) -> bool:
    kernel, table, tasks = read(record, at.KERNEL), read(record, at.TABLE), read(record, at.TASKS)
    merges, pool_code = read(record, at.MERGES), read(record, at.POOL_CODE)
    scratch = malloc(read(record, at.SCRATCH_BYTES)) if merges else 0
    if merges and not scratch:
        no_memory()
        return False
    write(frame, STATUS, 0)
    write(frame, SCRATCH, scratch)
    thread = release_gil() if read(record, at.RELEASES_GIL) else 0
    if pool_code:
        helpers = read(record, at.HELPERS)
        call_address(pool_code, read(shared, at.POOL), kernel, table, frame, tasks, helpers)
    if merges or not pool_code:
        call_address(kernel, table, frame, tasks if pool_code else 0, tasks + merges)
    if thread:
        acquire_gil(thread)
    if scratch:
        free(scratch)
    return True
