from cpython.list cimport PyList_GET_ITEM
from cpython.object cimport PyObject
from libc.stdint cimport uint32_t
from libc.string cimport memcpy

from fastreactor._core.acceptor cimport adopt
from fastreactor._core.buffer cimport buffer_free, buffer_size
from fastreactor._core.channel cimport OVERLOADED
from fastreactor._core.mailbox cimport (
    ADOPT, FAN_OUT, SEND, Letter, Token, last_letter, mailbox_post, mailbox_swap, next_letter,
)
from fastreactor._core.outbox cimport (
    Blob, blob_borrow, blob_new, blob_release, outbox_append, outbox_claim, outbox_share, pool_release_spent,
)
from fastreactor._core.output cimport relieve
from fastreactor._core.strand cimport Strand
from fastreactor._core.wire cimport token_of
from fastreactor._poll.system cimport fr_add64, fr_lock, fr_now, fr_sleep, fr_store64, fr_unlock

cdef enum:
    SHARE_FROM = 4096  # smaller frames are cheaper to copy than to point to
    BORROW_FROM = 24 << 10  # the same for an immutable body, which also needs a segment for its header
    HURRY_FROM = 256 << 10
    CROWDED_MAILBOX = 16 << 20
    BYTES_PER_PAUSE = 64 << 10


cdef int send_frame(Wire wire, Channel* channel, Draft* draft, object body) except -1:
    if not owns(wire) or fr_load64(&channel.in_mail):
        return post_frame(wire, channel, draft)
    if fr_load8(&channel.refusing):
        return 0
    count(&wire.messages_out, 1)
    if draft.body_size >= BORROW_FROM and is_whole_of(body, draft):
        return append_borrowing(wire, channel, draft, <bytes>body)
    return append_frame(wire, channel, draft)


cdef inline bint is_whole_of(object body, Draft* draft) noexcept:
    return type(body) is bytes and draft.body == <char*><bytes>body and draft.body_size == len(<bytes>body)


cdef bint append_borrowing(Wire wire, Channel* channel, Draft* draft, bytes body) noexcept:
    cdef Blob* blob = blob_borrow(&wire.pool, body)
    cdef bint had_memory = (
        blob != NULL
        and outbox_append(&wire.pool, &channel.outbox, draft.header, draft.header_size, 0)
        and outbox_share(&wire.pool, &channel.outbox, blob)
        and outbox_append(&wire.pool, &channel.outbox, draft.trailer, draft.trailer_size, 0)
    )
    if blob != NULL:
        blob_release(&wire.pool, blob)
    pool_release_spent(&wire.pool)  # or a long burst would hold all that it had sent
    wire.mark_dirty(channel)
    return finish_append(wire, channel, had_memory)


cdef inline bint append_frame(Wire wire, Channel* channel, Draft* draft) noexcept nogil:
    cdef char* into = outbox_claim(&channel.outbox, frame_size(draft))
    if not channel.dirty:
        wire.mark_dirty(channel)
    if into == NULL:
        return append_in_pieces(wire, channel, draft)
    copy_frame(into, draft)
    return True


cdef bint append_in_pieces(Wire wire, Channel* channel, Draft* draft) noexcept nogil:
    cdef Py_ssize_t rest = draft.body_size + draft.trailer_size
    return finish_append(wire, channel, (
        outbox_append(&wire.pool, &channel.outbox, draft.header, draft.header_size, rest)
        and outbox_append(&wire.pool, &channel.outbox, draft.body, draft.body_size, draft.trailer_size)
        and outbox_append(&wire.pool, &channel.outbox, draft.trailer, draft.trailer_size, 0)
    ))


cdef bint finish_append(Wire wire, Channel* channel, bint had_memory) noexcept nogil:
    if not had_memory:
        wire.close(channel, OVERLOADED, True)  # a live connection never skips a frame
    if wire.owner:  # else this is mail, which has to be counted off before any flush
        relieve(wire)
    return had_memory


cdef inline bint append_shared(Wire wire, Channel* channel, Draft* draft, Blob* blob) noexcept nogil:
    if blob == NULL:
        return append_frame(wire, channel, draft)
    wire.mark_dirty(channel)
    return finish_append(wire, channel, outbox_share(&wire.pool, &channel.outbox, blob))


cdef inline Blob* share(Wire wire, Draft* draft, Py_ssize_t members) noexcept nogil:
    if members < 2 or draft.body_size < SHARE_FROM:
        return NULL
    return blob_new(&wire.pool, draft.body, draft.body_size)


cdef int post_frame(Wire wire, Channel* channel, Draft* draft) except -1:
    cdef char* into = NULL
    fr_lock(&wire.mailbox.lock)
    if channel.refusing or wire.mailbox.shut:
        fr_unlock(&wire.mailbox.lock)
        return 0
    into = mailbox_post(&wire.mailbox, SEND, token_of(channel), frame_size(draft))
    if into == NULL:
        fr_unlock(&wire.mailbox.lock)
        drop_for_lack_of_memory(wire, channel)
        return 0
    copy_frame(into, draft)
    fr_add64(&channel.in_mail, frame_size(draft))
    if not finish_posting(wire, 1, frame_size(draft)):
        drop_if_holding_mail(wire, channel)
    return 1


cdef void drop_for_lack_of_memory(Wire wire, Channel* channel) noexcept:
    # A live connection never skips a frame. What was queued before this one can still go.
    if wire.set_closed(channel, OVERLOADED, False):
        wire.ask(channel, 0)
        wire.queue.schedule(channel)
        wire.queue.bell.ring()


cdef void drop_if_holding_mail(Wire wire, Channel* channel) noexcept:
    if fr_load64(&channel.in_mail) > HURRY_FROM:
        drop_for_lack_of_memory(wire, channel)


cdef inline bint finish_posting(Wire wire, Py_ssize_t messages, Py_ssize_t size) noexcept:
    # False if the loop has been held up for so long that its mail alone is over max_total_output.
    cdef Py_ssize_t waiting = buffer_size(wire.mailbox.letters)
    count(&wire.mailbox.messages, messages)
    fr_unlock(&wire.mailbox.lock)
    if waiting < HURRY_FROM:
        wire.bell.nudge()
        return True
    wire.bell.ring()
    if owns(wire):
        collect_own_mail(wire)  # nobody else will, and output in the mailbox escapes the limits
        return True
    if waiting > CROWDED_MAILBOX and waiting % BYTES_PER_PAUSE < size + <Py_ssize_t>sizeof(Letter):
        # The loop enforces the limits, so let it catch up. Waiting until it has could deadlock.
        with nogil:
            fr_sleep(0.0005)
    return waiting - size <= CROWDED_MAILBOX + wire.bounds.max_total_output


cdef void collect_own_mail(Wire wire) noexcept:
    cdef Buffer* letters = NULL
    fr_store64(&wire.owner, 0)
    wire.now = fr_now()
    collect_mail(wire, &letters)
    buffer_free(&letters)
    fr_store64(&wire.owner, <int64_t>fr_thread_id())


cdef inline Channel* channel_at(list strands, Py_ssize_t index) noexcept:
    return (<Strand>PyList_GET_ITEM(strands, index)).channel


cdef Py_ssize_t fan_out(Wire wire, list strands, bytes frame, object exclude) except -1:
    cdef Draft draft
    draft_raw(&draft, frame, len(frame))
    if not owns(wire):
        return post_fan_out(wire, strands, &draft, <PyObject*>exclude)
    cdef Blob* blob = share(wire, &draft, len(strands))
    cdef Channel* channel
    cdef Py_ssize_t index, queued = 0
    try:
        for index in range(len(strands)):
            channel = channel_at(strands, index)
            if PyList_GET_ITEM(strands, index) == <PyObject*>exclude or fr_load8(&channel.refusing):
                continue
            if fr_load64(&channel.in_mail):
                queued += post_frame(wire, channel, &draft)
            else:
                count(&wire.messages_out, 1)
                queued += append_shared(wire, channel, &draft, blob)
    finally:
        if blob != NULL:
            blob_release(&wire.pool, blob)
    return queued


cdef Py_ssize_t post_fan_out(Wire wire, list strands, Draft* draft, PyObject* exclude) except -1:
    cdef Py_ssize_t index, room = len(strands) * sizeof(Token)
    cdef uint32_t queued = 0
    cdef Channel* channel
    fr_lock(&wire.mailbox.lock)
    cdef bint shut = wire.mailbox.shut
    cdef Token* tokens = <Token*>mailbox_post(&wire.mailbox, FAN_OUT, Token(0, 0), room + draft.body_size)
    if tokens == NULL:
        fr_unlock(&wire.mailbox.lock)
        for index in range(0 if shut else len(strands)):
            if PyList_GET_ITEM(strands, index) != exclude:
                drop_for_lack_of_memory(wire, channel_at(strands, index))
        return 0
    for index in range(len(strands)):
        channel = channel_at(strands, index)
        if PyList_GET_ITEM(strands, index) != exclude and not channel.refusing:
            fr_add64(&channel.in_mail, draft.body_size)
            tokens[queued] = token_of(channel)
            queued += 1
    memcpy(tokens + queued, draft.body, draft.body_size)
    cdef Letter* letter = last_letter(&wire.mailbox)
    letter.count = queued
    letter.size = queued * sizeof(Token) + draft.body_size
    wire.mailbox.letters.end = <char*>(letter + 1) + letter.size  # room left over would be read as a letter
    if not finish_posting(wire, queued, letter.size):
        for index in range(len(strands)):
            if PyList_GET_ITEM(strands, index) != exclude:
                drop_if_holding_mail(wire, channel_at(strands, index))
    return queued


cdef bint collect_mail(Wire wire, Buffer** spare) noexcept nogil:
    if mailbox_swap(&wire.mailbox, spare):
        look_at_all(wire)
    if buffer_size(spare[0]) == 0:
        return False
    cdef Letter* letter = <Letter*>spare[0].start
    cdef Channel* channel
    cdef Token* tokens
    while <char*>letter < spare[0].end:
        if letter.subject == SEND:
            deliver(wire, &letter.to, 1, <char*>(letter + 1), letter.size)
        elif letter.subject == FAN_OUT:
            tokens = <Token*>(letter + 1)
            deliver(wire, tokens, letter.count, <char*>(tokens + letter.count),
                    letter.size - letter.count * sizeof(Token))
        elif letter.subject == ADOPT:
            adopt(wire, (<Channel**>(letter + 1))[0])
        elif (channel := wire.find(letter.to)) != NULL:
            wire.mark_dirty(channel)
        letter = next_letter(letter)
    spare[0].end = spare[0].start
    return True


cdef void look_at_all(Wire wire) noexcept nogil:
    cdef int fd = 0
    cdef Channel* channel
    while (channel := wire.next_channel(&fd)) != NULL:
        wire.mark_dirty(channel)


cdef void deliver(Wire wire, Token* tokens, uint32_t members, const char* data,
                  Py_ssize_t size) noexcept nogil:
    cdef Draft draft
    cdef Channel* channel
    cdef uint32_t index
    draft_raw(&draft, data, size)
    cdef Blob* blob = share(wire, &draft, members)
    for index in range(members):
        channel = wire.find(tokens[index])
        if channel == NULL:
            continue
        # In this order, or for as long as the copying takes, senders would see room that is not there.
        append_shared(wire, channel, &draft, blob)
        fr_add64(&channel.in_mail, -size)
        relieve(wire)
    if blob != NULL:
        blob_release(&wire.pool, blob)
