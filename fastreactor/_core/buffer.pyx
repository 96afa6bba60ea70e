from libc.stdlib cimport free, malloc, realloc
from libc.string cimport memcpy, memmove


cdef bint move_to_new_block(Buffer** buffer, Py_ssize_t capacity) noexcept nogil:
    cdef Buffer* old = buffer[0]
    cdef Py_ssize_t size = buffer_size(old)
    cdef Buffer* block = <Buffer*>malloc(sizeof(Buffer) + capacity)
    if block == NULL:
        return False
    block.start = <char*>(block + 1)
    block.end = block.start + size
    block.limit = block.start + capacity
    block.progress = 0
    if old != NULL:
        memcpy(block.start, old.start, size)
        block.progress = old.progress
        buffer_free(buffer)
    buffer[0] = block
    return True


cdef bint buffer_reserve(Buffer** buffer, Py_ssize_t size) noexcept nogil:
    cdef Buffer* block = buffer[0]
    cdef Py_ssize_t held = buffer_size(block)
    if block == NULL or block.limit == NULL:
        return move_to_new_block(buffer, held + size)
    if block.limit - block.end >= size:
        return True

    cdef char* first = <char*>(block + 1)
    if block.start != first:
        memmove(first, block.start, held)
        block.start, block.end = first, first + held
    # Leaving as much room as there is content keeps the copying linear.
    cdef Py_ssize_t capacity = held + max(held, size)
    if block.limit - first >= capacity:
        return True
    block = <Buffer*>realloc(block, sizeof(Buffer) + capacity)
    if block == NULL:
        return False
    block.start = <char*>(block + 1)
    block.end = block.start + held
    block.limit = block.start + capacity
    buffer[0] = block
    return True


cdef bint buffer_append(Buffer** buffer, const char* data, Py_ssize_t size) noexcept nogil:
    if not buffer_reserve(buffer, size):
        return False
    memcpy(buffer[0].end, data, size)
    buffer[0].end += size
    return True


cdef bint buffer_keep(Buffer** buffer) noexcept nogil:
    cdef Py_ssize_t size = buffer_size(buffer[0])
    if size == 0:
        buffer_free(buffer)
    elif buffer[0].limit == NULL:
        return move_to_new_block(buffer, size)
    elif buffer_footprint(buffer[0]) > 4 * size + 1024:
        move_to_new_block(buffer, size)  # if this fails, the larger block still serves
    return True


cdef void buffer_free(Buffer** buffer) noexcept nogil:
    if buffer[0] != NULL and buffer[0].limit != NULL:
        free(buffer[0])
    buffer[0] = NULL
