"""The compiled entry point that `shortcut` describes. Objects and memory are both addresses."""

from phikit.arrays.host import DATA_OFFSET
from phikit.arrays.operand import VECTOR_BYTES
from phikit.kernels.cpu.runtime import shortcut as at
from phikit.kernels.cpu.runtime.script import KERNEL, MAX_WIRES, TABLE
from phikit.kernels.cpu.runtime.script_code import launch
from phikit.kernels.cpu.runtime.words import (
    C_INT,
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
LONGEST = 64
"""Of a shape, a tuple or a list."""

# Fields of an ndarray, counted from its data pointer, and of DLPack's DLTensor.
DATA, RANK, SHAPE, STRIDES, _BASE, DTYPE, FLAGS = range(7)
WRITABILITY = 0x80000400
DL_DATA, DL_DEVICE, DL_RANK_AND_DTYPE, DL_SHAPE, DL_STRIDES, DL_OFFSET, DL_WORDS = range(7)
DL_BITS_SHIFT, DL_CPU = 40, 1

incref, decref, clear_error = external("Py_IncRef"), external("Py_DecRef"), external("PyErr_Clear")
is_subtype, is_true = external("PyType_IsSubtype"), external("PyObject_IsTrue")
get_item, get_attribute = external("PyObject_GetItem"), external("PyObject_GetAttr")
tuple_size, tuple_item = external("PyTuple_Size"), external("PyTuple_GetItem")
list_size, list_item = external("PyList_Size"), external("PyList_GetItem")
int_value = external("PyLong_AsLongLongAndOverflow")
call, dict_item = external("PyObject_Vectorcall"), external("PyDict_GetItem")
get_variable, new_bytes = external("PyContextVar_Get"), external("PyBytes_FromStringAndSize")
release_gil, acquire_gil = external("PyEval_SaveThread"), external("PyEval_RestoreThread")
malloc, free, no_memory = map(external, ("PyMem_Malloc", "PyMem_Free", "PyErr_NoMemory"))

reserve_key, reserve_view, reserve_word = stack(KEY_WORDS), stack(DL_WORDS), stack(1)
reserve_frame, reserve_numbers = stack(POINTERS + MAX_WIRES), stack(2 * MAX_WIRES)
reserve_pointers = stack(at.MAX_ARGUMENTS)


def enter(own: int, arguments: int, count: int) -> int:
    own, key, pointers, frame = _data_of(own), reserve_key(), reserve_pointers(), reserve_frame()
    shared = _data_of(read(own, at.SHARED))
    length = _fingerprint(own, shared, arguments, count, key, pointers)
    if length:
        fingerprint = new_bytes(key, length * WORD)
        if not fingerprint:
            return 0
        record = get_item(read(shared, at.SHORTCUTS), fingerprint)
    else:
        fingerprint, record = read(shared, at.NONE), 0
        incref(fingerprint)
    if record and _prepare(shared, _data_of(record), arguments, count, pointers, frame):
        result = _replay(shared, _data_of(record), arguments, frame)
    else:
        clear_error()
        longer = malloc((count + 1) * WORD)
        result = no_memory() if not longer else 0
        if longer:
            write(longer, 0, fingerprint)
            _copy(arguments, longer + WORD, count)
            result = call(read(own, at.FALLBACK), longer, count + 1, 0)
            free(longer)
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
    write(key, 0, read(own, at.SERIAL))
    length = 1
    while read(own, at.VARIABLES + length - 1):
        get_variable(read(own, at.VARIABLES + length - 1), 0, key + length * WORD)
        decref(read(key, length))
        length += 1
    index = 0
    while index < count:
        argument, place = read(arguments, index), key + length * WORD
        if length > KEY_WORDS - 2 * LONGEST - 16 or index == at.MAX_ARGUMENTS:
            return 0
        words = -1
        if argument != read(shared, at.NONE):
            words = _describe_array(shared, argument, place, pointers + index * WORD)
        if words < 0:
            words = _describe_other(shared, argument, place, read(own, at.PINNED) >> index & 1)
        if not words:
            return 0
        index, length = index + 1, length + words
    return length


@inline
def _describe_array(shared: int, operand: int, place: int, pointer: int) -> int:
    """The words written, 0 on failure, or -1 if it is no array."""
    kind, tensor = _type_of(operand), read(shared, at.TENSOR)
    write(place, 0, kind)
    if is_subtype(kind, read(shared, at.ARRAY)) & C_INT:
        fields, words = operand + DATA_OFFSET, 3
        rank, shape, strides = read_int(fields, RANK), read(fields, SHAPE), read(fields, STRIDES)
        write(place, 1, read(fields, DTYPE))
        write(place, 2, rank << 32 | read_int(fields, FLAGS) & WRITABILITY)
        write(pointer, 0, read(fields, DATA))
    elif tensor and is_subtype(kind, tensor) & C_INT:
        view, words = reserve_view(), 6
        write(place, 1, _identity(get_attribute(operand, read(shared, at.REQUIRES_GRAD))))
        if (
            not read(place, 1)
            or call_address(read(shared, at.DESCRIBE_TENSOR), operand, view) & C_INT
        ):
            return 0
        rank, shape = read_int(view, DL_RANK_AND_DTYPE), read(view, DL_SHAPE)
        strides = read(view, DL_STRIDES)
        implementation = read(operand, read(shared, at.IMPLEMENTATION))
        write(place, 2, read(implementation, read(shared, at.KEYS)))
        write(place, 3, read(view, DL_DEVICE))
        write(place, 4, read(view, DL_RANK_AND_DTYPE))
        write(pointer, 0, read(view, DL_DATA) + read(view, DL_OFFSET))
        is_on_gpu = read_int(view, DL_DEVICE) != DL_CPU
        write(place, 5, read(pointer, 0) % VECTOR_BYTES if is_on_gpu else 0)
        itemsize = (read(view, DL_RANK_AND_DTYPE) >> DL_BITS_SHIFT & 0xFF) // 8
        skipped = read(implementation, read(shared, at.OFFSET)) * itemsize
        if rank > LONGEST or not read(view, DL_DATA) or read(pointer, 0) == skipped:
            return 0
        capacity = read(read(implementation, read(shared, at.STORAGE)), read(shared, at.CAPACITY))
        if skipped + _reach(shape, strides, rank) * itemsize > capacity:
            return 0
    else:
        describe = dict_item(read(shared, at.DESCRIBERS), kind)
        return _describe_with(shared, describe, operand, place, pointer) if describe else -1
    _copy(shape, place + words * WORD, rank)
    _copy(strides, place + (words + rank) * WORD, rank)
    return words + 2 * rank


@inline
def _reach(shape: int, strides: int, rank: int) -> int:
    """The elements from a tensor's first to its last."""
    reach = 1
    while rank > 0:
        rank -= 1
        reach += (read(shape, rank) - 1) * read(strides, rank)
    return reach


@inline
def _describe_with(shared: int, describe: int, array: int, place: int, pointer: int) -> int:
    """For an array that only its attributes describe, as a `Describer` gives them."""
    facts, words, index = _call_on(describe, array), 2, 1
    if not facts:
        return 0
    write(pointer, 0, int_value(tuple_item(facts, 0), pointer))
    write(place, 1, read(pointer, 0) % VECTOR_BYTES)
    while words and index < tuple_size(facts):
        more = _describe_other(shared, tuple_item(facts, index), place + words * WORD, 1)
        words, index = words + more if more else 0, index + 1
    decref(facts)
    return words


@inline
def _call_on(function: int, argument: int) -> int:
    arguments = reserve_word()
    write(arguments, 0, argument)
    return call(function, arguments, 1, 0)


@inline
def _describe_other(shared: int, thing: int, place: int, is_pinned: int) -> int:
    kind = _type_of(thing)
    is_tuple = is_subtype(kind, read(shared, at.TUPLE)) & C_INT != 0
    if not is_tuple and kind != read(shared, at.LIST):
        is_number = not is_pinned and (
            kind == read(shared, at.FLOAT)
            or kind == read(shared, at.INT)
            or kind == read(shared, at.COMPLEX)
            or is_subtype(kind, read(shared, at.SCALAR)) & C_INT != 0
        )
        # Objects are aligned, so the low bit tells a number's type from a type that was passed.
        write(place, 0, kind + 1 if is_number else _token(shared, thing, place))
        return 1
    index = length = tuple_size(thing) if is_tuple else list_size(thing)
    if length > LONGEST:
        return 0
    write(place, 0, kind + 1)
    write(place, 1, length)
    while index > 0:
        index -= 1
        item = tuple_item(thing, index) if is_tuple else list_item(thing, index)
        write(place, 2 + index, _token(shared, item, place + (2 + index) * WORD))
    return 2 + length


@inline
def _token(shared: int, thing: int, spare: int) -> int:
    """An object's address, or else an int's value: each `x.shape` makes its sizes anew."""
    if _type_of(thing) != read(shared, at.INT):
        return thing
    value = int_value(thing, spare)
    has_overflowed = read_int(spare, 0) != 0
    return 4 * value + 2 if -(2**60) < value < 2**60 and not has_overflowed else thing


@inline
def _argument(record: int, index: int) -> int:
    return record + (at.ARGUMENTS + index * at.ARGUMENT_WORDS) * WORD


@inline
def _prepare(
    shared: int, record: int, arguments: int, count: int, pointers: int, frame: int
) -> bool:
    """Fill in the frame's inputs, and make the checks that a fingerprint cannot settle."""
    numbers, inputs, has_out = (
        reserve_numbers(),
        read(record, at.INPUTS),
        not read(record, at.ALLOCATE),
    )
    out, index = _argument(record, inputs), 0
    while index < inputs + has_out:
        facts = _argument(record, index)
        position, address = read(facts, at.POSITION), read(facts, at.ADDRESS)
        if read(facts, at.NUMBER_DTYPE):
            address = numbers + 2 * WORD * index
            if not _pack(shared, facts, arguments, count, address):
                return False
        elif position >= 0:
            address = read(pointers, position)
            if has_out and index < inputs:
                distance = address - read(pointers, read(out, at.POSITION))
                is_before = distance + read(facts, at.HIGH) <= read(out, at.LOW)
                is_after = distance + read(facts, at.LOW) >= read(out, at.HIGH)
                if not (
                    is_before or is_after or (distance == 0 and read(facts, at.MAY_ALIAS) != 0)
                ):
                    return False
        if read(facts, at.GUARD):
            verdict = _identity(call(read(facts, at.GUARD), arguments + position * WORD, 1, 0))
            if not verdict or not is_true(verdict) & C_INT:
                return False
        write(frame, POINTERS + index, address)
        index += 1
    return True


@inline
def _pack(shared: int, facts: int, arguments: int, count: int, address: int) -> bool:
    if read(facts, at.COMPUTE):
        number = call(read(facts, at.COMPUTE), arguments, count, 0)
    else:
        number = read(arguments, read(facts, at.POSITION))
        incref(number)
    if not number:
        return False
    status = call_address(read(shared, at.PACK), read(facts, at.NUMBER_DTYPE), address, number)
    decref(number)
    return status & C_INT == 0


@inline
def _replay(shared: int, record: int, arguments: int, frame: int) -> int:
    """The result as a new reference, or 0 with an exception set."""
    inputs = read(record, at.INPUTS)
    if read(record, at.ALLOCATE):
        result = call(read(record, at.ALLOCATE), 0, 0, 0)
        is_ready = result != 0 and _find_outputs(shared, result, frame + (POINTERS + inputs) * WORD)
    else:
        result, is_ready = read(arguments, read(_argument(record, inputs), at.POSITION)), True
        incref(result)
    if is_ready and read(record, at.STREAM):
        is_ready = _queue(shared, record, frame)
    elif is_ready:
        is_ready = _run(shared, record, frame)
    if not is_ready:
        decref(result)
        return 0
    if read(record, at.PRESENT):
        filled, result = result, _call_on(read(record, at.PRESENT), result)
        decref(filled)
    return result


@inline
def _find_outputs(shared: int, result: int, pointers: int) -> bool:
    are_many = _type_of(result) == read(shared, at.TUPLE)
    index = tuple_size(result) if are_many else 1
    while index > 0:
        index -= 1
        array = tuple_item(result, index) if are_many else result
        if not _find_memory(shared, array, pointers + index * WORD):
            return False
    return True


@inline
def _find_memory(shared: int, array: int, pointer: int) -> bool:
    if _type_of(array) == read(shared, at.ARRAY):
        write(pointer, 0, _data_of(array))
        return True
    describe, view = dict_item(read(shared, at.DESCRIBERS), _type_of(array)), reserve_view()
    if describe:
        facts = _call_on(describe, array)
        if facts:
            write(pointer, 0, int_value(tuple_item(facts, 0), pointer))
            decref(facts)
        return facts != 0
    if call_address(read(shared, at.DESCRIBE_TENSOR), array, view) & C_INT:
        return False
    write(pointer, 0, read(view, DL_DATA) + read(view, DL_OFFSET))
    return True


@inline
def _run(shared: int, record: int, frame: int) -> bool:
    scratch = 0
    if read(record, at.SCRATCH_BYTES):
        scratch = malloc(read(record, at.SCRATCH_BYTES))
        if not scratch:
            return no_memory() != 0
    write(frame, STATUS, 0)
    write(frame, SCRATCH, scratch)
    thread = release_gil() if read(record, at.RELEASES_GIL) else 0
    launch(read(shared, at.POOL), read(record, at.POOL_CODE), record, frame)
    if thread:
        acquire_gil(thread)
    if scratch:
        free(scratch)
    return not read(frame, STATUS) or _identity(call(read(record, at.REPORT), 0, 0, 0)) != 0


@inline
def _queue(shared: int, record: int, frame: int) -> bool:
    """`_run` on a GPU. The library's allocator keeps freed scratch in the order of its stream."""
    handle, scratch = call(read(record, at.STREAM), 0, 0, 0), 0
    if not handle:
        return False
    stream = int_value(handle, reserve_word())
    decref(handle)
    if read(record, at.NEW_SCRATCH):
        scratch = call(read(record, at.NEW_SCRATCH), 0, 0, 0)
        if not (scratch and _find_memory(shared, scratch, frame + SCRATCH * WORD)):
            decref(scratch)
            return False
    thread = release_gil()  # A launch waits while the device's queue is full.
    status = call_address(read(record, KERNEL), read(record, TABLE), frame, stream)
    acquire_gil(thread)
    decref(scratch)
    return not status or _identity(call(read(record, at.REPORT), 0, 0, 0)) != 0
