"""The native containers against plain-Python models.

Their `cdef` functions are called through the capsules that Cython exports to its other modules, so the
structures below mirror the .pxd files.
"""

import ctypes
import random
import sys
from ctypes import (
    POINTER,
    Structure,
    byref,
    c_char_p,
    c_double,
    c_int,
    c_int64,
    c_ssize_t,
    c_uint32,
    c_void_p,
)

from hypothesis import given
from hypothesis import strategies as st

from fastreactor._core import buffer, heap, outbox, table

capsule_name = ctypes.PYFUNCTYPE(c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def native(module, name, result, *parameters):
    capsule = module.__pyx_capi__[name]
    return ctypes.PYFUNCTYPE(result, *parameters)(capsule_pointer(capsule, capsule_name(capsule)))


def structure(**fields):
    return type("Mirror", (Structure,), {"_fields_": list(fields.items())})


def some_bytes(size, seed):
    return random.Random(seed).randbytes(size)


Slot = structure(occupant=c_void_p, generation=c_uint32, kind=c_int)
CHANNEL, LISTENER = 1, 2
table_claim = native(table, "table_claim", POINTER(Slot), ctypes.py_object, c_int, c_int, c_void_p)
table_vacate = native(table, "table_vacate", None, ctypes.py_object, c_int)
table_find = native(table, "table_find", POINTER(Slot), ctypes.py_object, c_int, c_uint32)
table_next = native(table, "table_next", c_void_p, ctypes.py_object, c_int, POINTER(c_int))

LAST_DESCRIPTOR = 2**26 - 1
descriptors = st.sampled_from([0, 1, 1023, 1024, 1025, 2_000_000, LAST_DESCRIPTOR]) | st.integers(0, 5000)


def occupants(slots, kind):
    cursor = c_int(0)
    return list(iter(lambda: table_next(slots, kind, byref(cursor)), None))


@given(st.lists(st.tuples(descriptors, st.sampled_from([None, CHANNEL, LISTENER])), max_size=60))
def test_the_table_finds_only_the_current_occupant_of_a_slot(steps):
    slots, model, issued = table.Table(), {}, []
    for occupant, (fd, kind) in enumerate(steps, 1):
        if kind is None:
            table_vacate(slots, fd)
            model.pop(fd, None)
        else:
            issued.append((fd, table_claim(slots, fd, kind, occupant)[0].generation, occupant))
            model[fd] = kind, occupant
    for fd, generation, occupant in issued:
        slot = table_find(slots, fd, generation)
        is_current = fd in model and model[fd][1] == occupant
        assert ((slot[0].kind, slot[0].occupant) if slot else None) == (model[fd] if is_current else None)
    for kind in (CHANNEL, LISTENER):
        assert occupants(slots, kind) == [model[fd][1] for fd in sorted(model) if model[fd][0] == kind]


def test_the_table_grows_to_two_million_slots_without_moving_one():
    slots, fds = table.Table(), range(0, 2_000_001, 125)
    claimed = [table_claim(slots, fd, CHANNEL, fd + 1) for fd in fds]
    for fd, slot in zip(fds, claimed, strict=True):
        assert ctypes.addressof(table_find(slots, fd, slot[0].generation)[0]) == ctypes.addressof(slot[0])
    assert occupants(slots, CHANNEL) == [fd + 1 for fd in fds]


def test_the_table_refuses_descriptors_out_of_range():
    slots = table.Table()
    for fd in (-1, LAST_DESCRIPTOR + 1, 2**31 - 1):
        table_vacate(slots, fd)
        assert not table_claim(slots, fd, CHANNEL, 1)
        assert not table_find(slots, fd, 1)


Buffer = structure(start=c_void_p, end=c_void_p, limit=c_void_p, progress=c_ssize_t)
buffer_append = native(buffer, "buffer_append", c_int, c_void_p, c_char_p, c_ssize_t)
buffer_keep = native(buffer, "buffer_keep", c_int, c_void_p)
buffer_free = native(buffer, "buffer_free", None, c_void_p)

sizes = st.integers(1, 40) | st.integers(1, 70_000) | st.sampled_from([4095, 4096, 4097, 300_000])


@given(sizes, st.lists(st.tuples(st.sampled_from(["append", "consume", "keep"]), sizes), max_size=30))
def test_a_buffer_that_begins_on_loan_keeps_its_bytes_and_little_more(loaned, steps):
    model = some_bytes(loaned, "loan")
    arena = ctypes.create_string_buffer(model)
    held = ctypes.pointer(Buffer(ctypes.addressof(arena), ctypes.addressof(arena) + loaned, None, 7))
    for seed, (action, size) in enumerate(steps):
        if action == "append":
            progress = held[0].progress if held else 0
            assert buffer_append(byref(held), some_bytes(size, seed), size)
            assert held[0].progress == progress
            model += some_bytes(size, seed)
        elif action == "consume" and held:
            held[0].start += min(size, len(model))
            model = model[size:]
        elif action == "keep":
            assert buffer_keep(byref(held))
            ctypes.memset(arena, 0, loaned)
            assert bool(held) == bool(model)
            assert not held or held[0].limit - ctypes.addressof(held[0]) <= 4 * len(model) + 1024
        assert (ctypes.string_at(held[0].start, held[0].end - held[0].start) if held else b"") == model
    buffer_free(byref(held))
    assert not held


Outbox = structure(tail=c_void_p, size=c_int64)
Pool = structure(spare=c_void_p * 4, spare_bytes=c_int64, held=c_int64)
if sys.platform == "win32":
    Slice = structure(size=ctypes.c_ulong, start=c_void_p)
else:
    Slice = structure(start=c_void_p, size=ctypes.c_size_t)
outbox_append = native(outbox, "outbox_append", c_int, c_void_p, c_void_p, c_char_p, c_ssize_t, c_ssize_t)
outbox_share = native(outbox, "outbox_share", c_int, c_void_p, c_void_p, c_void_p)
outbox_slices = native(outbox, "outbox_slices", c_int, c_void_p, c_void_p, c_void_p)
outbox_consume = native(outbox, "outbox_consume", None, c_void_p, c_void_p, c_int64)
blob_new = native(outbox, "blob_new", c_void_p, c_void_p, c_char_p, c_ssize_t)
blob_release = native(outbox, "blob_release", None, c_void_p, c_void_p)
pool_free_spares = native(outbox, "pool_free_spares", None, c_void_p)


def take(pool, box, size):
    """What a socket would get that took `size` bytes, over as many writes as that needs."""
    taken, slices, offered = b"", (Slice * 1024)(), c_ssize_t()
    while len(taken) < size and (count := outbox_slices(byref(box), slices, byref(offered))):
        data = b"".join(ctypes.string_at(piece.start, piece.size) for piece in slices[:count])
        assert len(data) == offered.value
        outbox_consume(byref(pool), byref(box), min(len(data), size - len(taken)))
        taken += data[: size - len(taken)]
    return taken


@given(
    st.lists(st.tuples(st.sampled_from(["append", "share", "take"]), st.integers(0, 1), sizes), max_size=30)
)
def test_outboxes_keep_their_order_and_give_back_all_their_memory(steps):
    pool, boxes, models = Pool(), [Outbox(), Outbox()], [b"", b""]
    for seed, (action, which, size) in enumerate(steps):
        data = some_bytes(size, seed)
        if action == "append":
            assert outbox_append(byref(pool), byref(boxes[which]), data, size, seed % 2 * 5000)
            models[which] += data
        elif action == "share":
            blob = blob_new(byref(pool), data, size)
            assert all(outbox_share(byref(pool), byref(box), blob) for box in boxes)
            blob_release(byref(pool), blob)
            models = [model + data for model in models]
        else:
            assert take(pool, boxes[which], size) == models[which][:size]
            models[which] = models[which][size:]
        assert [box.size for box in boxes] == [len(model) for model in models]
    assert [take(pool, box, sys.maxsize) for box in boxes] == models
    pool_free_spares(byref(pool))
    assert (pool.held, pool.spare_bytes, boxes[0].tail) == (0, 0, None)


Deadline = structure(when=c_double, place=c_void_p)
Heap = structure(entries=POINTER(Deadline), count=c_uint32, capacity=c_uint32)
heap_set = native(heap, "heap_set", c_int, c_void_p, c_void_p, c_double)
heap_remove = native(heap, "heap_remove", None, c_void_p, c_void_p)
heap_free = native(heap, "heap_free", None, c_void_p)


@given(st.integers(1, 200), st.integers(0, 2**32))
def test_the_heap_yields_deadlines_in_order_after_any_moves_and_removals(items, seed):
    deadlines, model, chooser = Heap(), {}, random.Random(seed)
    places = [c_uint32() for _ in range(items)]
    for place in map(ctypes.addressof, chooser.choices(places, k=3 * items)):
        if chooser.random() < 0.25:
            heap_remove(byref(deadlines), place)
            model.pop(place, None)
        else:
            model[place] = chooser.choice([chooser.random(), 0.5, float("inf")])
            assert heap_set(byref(deadlines), place, model[place])
        assert deadlines.count == len(model)
    for when in sorted(model.values()):
        earliest = deadlines.entries[1]
        assert earliest.when == when == model.pop(earliest.place)
        heap_remove(byref(deadlines), earliest.place)
    assert not any(place.value for place in places)
    heap_free(byref(deadlines))
