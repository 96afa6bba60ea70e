# The line of calls that wait for a strand's next slice.

from fastreactor._core.strand cimport Attachment, Strand


cdef class Job(Attachment):
    cdef object function  # None once there is nothing left to do
    cdef tuple args
    cdef bint is_plain  # making the call once is all there is to it

    # The strand only. Returns what the function does, if it has not been cancelled meanwhile.
    cdef object run(self)
    cdef int end(self) except -1


# Any thread.
cdef int post_job(Strand strand, Job job, bint first) except -1
cdef Py_ssize_t count_jobs(Strand strand) except -1
# The last Job posted, to fill and post again, if nobody could tell; else None. Its call keeps its place.
cdef Job reclaim_job(Strand strand)

# The strand only. None if there is none.
cdef Job take_job(Strand strand)
