# Work posted to one loop by other threads, delivered in posting order.
#
# Letters lie end to end in one buffer, so posting allocates nothing once that has grown. The lock also
# guards each channel's `reason`, `refusing` and `wishes`: a send and a close cannot cross.
# Never take the GIL while holding it.

from libc.stdint cimport int64_t, uint32_t

from fastreactor._core.buffer cimport Buffer
from fastreactor._poll.system cimport fr_mutex

cdef enum Subject:
    SEND  # bytes for `to`
    FAN_OUT  # `count` Tokens, then one frame for them all
    LOOK  # something about `to` has changed
    ADOPT  # a Channel*, newly accepted by another loop


ctypedef struct Token:
    int fd
    uint32_t generation


ctypedef struct Letter:
    Subject subject
    uint32_t count
    Token to
    Py_ssize_t size  # of the content that follows


ctypedef struct Mailbox:
    fr_mutex lock
    Buffer* letters
    Py_ssize_t last  # the offset of the last letter
    int64_t messages  # ever posted
    bint shut
    bint missed_a_look  # for lack of memory, so every channel needs one


cdef inline Letter* next_letter(Letter* letter) noexcept nogil:
    return <Letter*>(<char*>(letter + 1) + ((letter.size + 7) & ~7))


cdef inline Letter* last_letter(Mailbox* mailbox) noexcept nogil:
    return <Letter*>(mailbox.letters.start + mailbox.last)


# Any thread, holding the lock. Returns `size` bytes of content for the caller to fill, or NULL if
# memory ran out or the loop has ended. A SEND straight after one to the same channel joins it.
cdef char* mailbox_post(Mailbox* mailbox, Subject subject, Token to, Py_ssize_t size) noexcept nogil

# The loop's thread. Swaps the letters for `spare`, which is empty, so posters wait for two moves.
# Takes `missed_a_look` too, and returns it.
cdef bint mailbox_swap(Mailbox* mailbox, Buffer** spare) noexcept nogil
cdef void mailbox_free_if_empty(Mailbox* mailbox) noexcept nogil
