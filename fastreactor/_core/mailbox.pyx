from fastreactor._core.buffer cimport buffer_free, buffer_reserve, buffer_size
from fastreactor._poll.system cimport fr_lock, fr_unlock


cdef inline bint is_same(Token one, Token other) noexcept nogil:
    return one.fd == other.fd and one.generation == other.generation


cdef char* mailbox_post(Mailbox* mailbox, Subject subject, Token to, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t room = sizeof(Letter) + 8 + size
    if mailbox.shut or not buffer_reserve(&mailbox.letters, room):
        return NULL
    cdef Buffer* letters = mailbox.letters
    cdef Letter* letter = <Letter*>letters.start
    if buffer_size(letters):
        letter = last_letter(mailbox)
        if subject == SEND == letter.subject and is_same(to, letter.to):
            letter.size += size
            letters.end += size
            return letters.end - size
        letter = next_letter(letter)
    letter[0] = Letter(subject, 0, to, size)
    mailbox.last = <char*>letter - letters.start
    letters.end = <char*>(letter + 1) + size
    return <char*>(letter + 1)


cdef bint mailbox_swap(Mailbox* mailbox, Buffer** spare) noexcept nogil:
    fr_lock(&mailbox.lock)
    mailbox.letters, spare[0] = spare[0], mailbox.letters
    cdef bint missed_a_look = mailbox.missed_a_look
    mailbox.missed_a_look = False
    fr_unlock(&mailbox.lock)
    return missed_a_look


cdef void mailbox_free_if_empty(Mailbox* mailbox) noexcept nogil:
    fr_lock(&mailbox.lock)
    if buffer_size(mailbox.letters) == 0:
        buffer_free(&mailbox.letters)
    fr_unlock(&mailbox.lock)
