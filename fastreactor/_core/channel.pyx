import socket

from cpython.ref cimport Py_XDECREF
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy

from fastreactor._core.buffer cimport buffer_free


cdef inline uint8_t* address_bytes(Channel* channel, bint local) noexcept nogil:
    cdef size_t offset = <char*>channel.addresses - <char*>channel
    return <uint8_t*>channel + offset + local * (2 + channel.host_size)


cdef void store_address(Channel* channel, bint local, fr_address* address) noexcept nogil:
    cdef uint8_t* stored = address_bytes(channel, local)
    stored[0], stored[1] = address.port >> 8, address.port & 0xFF
    memcpy(stored + 2, address.host, channel.host_size)


cdef Channel* channel_new(int fd, fr_address* peer, fr_address* local) noexcept nogil:
    cdef Channel* channel = <Channel*>calloc(1, sizeof(Channel) + (24 if peer.size > 4 else 0))
    if channel != NULL:
        channel.fd = fd
        channel.references = 1
        channel.host_size = peer.size
        store_address(channel, False, peer)
        store_address(channel, True, local)
    return channel


cdef void drop_session(Channel* channel) noexcept with gil:
    Py_XDECREF(channel.session)


cdef void channel_release(Channel* channel) noexcept nogil:
    if fr_add32(&channel.references, -1):
        return
    if channel.session != NULL:
        drop_session(channel)
    buffer_free(&channel.inbox)
    free(channel)


cdef object channel_address(Channel* channel, bint local):
    if channel.host_size == 0:
        return None
    cdef uint8_t* stored = address_bytes(channel, local)
    family = socket.AF_INET if channel.host_size == 4 else socket.AF_INET6
    return socket.inet_ntop(family, stored[2:2 + channel.host_size]), stored[0] << 8 | stored[1]
