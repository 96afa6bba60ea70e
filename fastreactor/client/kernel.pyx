"""What the socket module cannot ask the kernel."""

from fastreactor._poll.system cimport fr_unacknowledged


def unacknowledged(int fd):
    """Bytes written that the peer has not acknowledged, or 0 where the platform cannot tell."""
    return fr_unacknowledged(fd)
