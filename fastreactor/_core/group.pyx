"""Groups: one message for many connections, encoded once for each framing."""

import threading
from weakref import WeakValueDictionary

cimport cython

from fastreactor._core.connection cimport Connection, current_framing
from fastreactor._core.hub cimport Endpoint, Hub
from fastreactor._core.sending cimport fan_out
from fastreactor._core.strand cimport Attachment, Strand, attach, detach
from fastreactor._core.timers cimport Scheduler
from fastreactor._core.wire cimport Wire
from fastreactor._poll.system cimport fr_load8
from fastreactor.framing.codec cimport Framing

from fastreactor.errors import FramingError
from fastreactor.framing import Duplex


@cython.final
cdef class Cohort:
    """Connections that share a loop and a framing, and so one frame and one letter."""

    cdef Wire wire
    cdef Framing framing
    cdef list members


@cython.final
cdef class Group(Attachment):
    """A named set of connections. Safe from any thread. Members leave when they close."""

    cdef readonly object name
    cdef Groups groups
    cdef dict members
    cdef list cohorts  # `members`, sorted for sending; None after any change
    cdef unsigned long long changes
    cdef object __weakref__

    def __cinit__(self, Groups groups not None, name):
        self.groups = groups
        self.name = name
        self.members = {}

    def __repr__(self):
        return f"<Group {self.name!r} of {len(self)}>"

    def __len__(self):
        return len(self.members)

    def __contains__(self, conn):
        return conn in self.members and is_open(conn)

    def __iter__(self):
        return iter([conn for conn in self.members.copy() if is_open(conn)])

    def add(self, Connection conn not None, /):
        """Make `conn` a member, unless it is one or is closed."""
        if not is_open(conn):
            return
        with cython.critical_section(self):
            self.members[conn] = None
            is_first = len(self.members) == 1
            if is_first:
                self.groups.in_use[self.name] = self
            self.changed()
        if attach(conn, self) and is_first:
            self.groups.occupancy_changed(self.name)

    def discard(self, Connection conn not None, /):
        """Remove `conn`, if it is a member."""
        self.drop(conn)

    def send(self, body, /, id=None, *, exclude=None, **fields):
        """Queue a message for every member but `exclude`. Returns how many in this process that was."""
        if exclude is not None and type(exclude) is not Connection:
            raise TypeError(f"exclude must be a Connection or None, not {exclude!r}")
        queued = self.groups.send_to(self.current_cohorts(), body, id, fields, exclude)
        self.groups.publish(self.name, body, id, fields)
        return queued

    cdef int drop(self, Strand strand) except -1:
        detach(strand, self)
        with cython.critical_section(self):
            was_last = self.members.pop(strand, False) is None and not self.members
            if was_last:
                self.empty()
            self.changed()
        if was_last:
            self.groups.occupancy_changed(self.name)
        return 0

    cdef int framing_changed(self) except -1:
        with cython.critical_section(self):
            self.changed()
        return 0

    cdef int empty(self) except -1:
        self.members.clear()  # which shrinks the table, as popping does not
        self.groups.in_use.pop(self.name, None)
        return 0

    cdef inline void changed(self) noexcept:
        self.changes += 1
        self.cohorts = None

    cdef list current_cohorts(self):
        with cython.critical_section(self):
            cohorts, changes = self.cohorts, self.changes
        if cohorts is None:
            cohorts = sort_into_cohorts(list(self.members), False)
            with cython.critical_section(self):
                if self.changes == changes:
                    self.cohorts = cohorts
        return cohorts


@cython.final
cdef class Groups:
    """A server's groups by name. An empty group lasts only while somebody else refers to it."""

    cdef object by_name
    cdef dict in_use  # those that have members, which are quicker to find
    cdef object creating
    cdef set known_fields
    cdef public object hub  # of the run under way, or None
    cdef public object backplane  # see backplane.py; None while groups are local

    def __cinit__(self):
        self.by_name = WeakValueDictionary()
        self.in_use = {}
        self.creating = threading.RLock()
        self.known_fields = set()

    cdef object get(self, name):
        group = self.in_use.get(name)
        if group is None:
            group = self.by_name.get(name)
        if group is None:
            check_name(name)
            with self.creating:
                group = self.by_name.setdefault(name, Group(self, name))
        return group

    def is_occupied(self, name):
        return name in self.in_use

    def occupied(self):
        return list(self.in_use)

    def learn(self, Framing framing not None):
        """Note that this framing's fields are no typing errors, even to members that lack them."""
        self.known_fields.update(framing.field_names or ())

    def broadcast(self, body, id, dict fields not None):
        queued = self.deliver(None, body, id, fields)
        self.publish(None, body, id, fields)
        return queued

    def deliver(self, name, body, id, dict fields not None):
        """Send to this process's members of a group, or for None to all its accepted connections."""
        cdef Group group
        cdef Hub hub = self.hub
        if name is not None:
            group = self.in_use.get(name)
            return self.send_to([] if group is None else group.current_cohorts(), body, id, fields, None)
        roster = []
        if hub is not None:
            with cython.critical_section(hub):
                roster = hub.roster[:]
        return self.send_to(sort_into_cohorts(roster, True), body, id, fields, None)

    def disband(self):
        """Empty every group at once. Else each leaver's farewell would be tried on all who remain."""
        cdef Group group
        self.hub = self.backplane = None
        for group in self.in_use.copy().values():
            with cython.critical_section(group):
                group.empty()
                group.changed()

    cdef Py_ssize_t send_to(self, list cohorts, body, id, dict fields, exclude) except -1:
        cdef Cohort cohort
        cdef Py_ssize_t queued = 0
        cdef dict frames = {}
        if not cohorts:
            memoryview(body)  # a wrong body should not go unnoticed until somebody joins
        # Everything is encoded first, so that a message which one framing refuses reaches nobody.
        for cohort in cohorts:
            if cohort.framing not in frames:
                frames[cohort.framing] = self.encode(cohorts, cohort.framing, body, id, fields)
        for cohort in cohorts:
            queued += fan_out(cohort.wire, cohort.members, frames[cohort.framing], exclude)
        return queued

    cdef bytes encode(self, list cohorts, Framing framing, body, id, dict fields):
        """Each framing takes what it has room for, as members need not share one."""
        if not (framing.send if type(framing) is Duplex else framing).has_id:
            id = None
        if not fields:
            return framing.encode(body, id)
        if framing.field_names is not None:
            if not self.known_fields.issuperset(fields):
                self.check_fields(cohorts, fields)
            fields = {name: value for name, value in fields.items() if name in framing.field_names}
        return framing.encode(body, id, **fields)

    cdef int check_fields(self, list cohorts, dict fields) except -1:
        for cohort in cohorts:
            if (<Cohort>cohort).framing.field_names is None:
                return 0
            self.learn((<Cohort>cohort).framing)
        for name in fields:
            if name not in self.known_fields:
                raise FramingError(f"no framing on this server has a field called {name!r}")
        return 0

    cdef inline int publish(self, name, body, id, dict fields) except -1:
        backplane = self.backplane
        if backplane is not None:
            backplane.publish(name, bytes(body), id, fields)
        return 0

    cdef int occupancy_changed(self, name) except -1:
        backplane = self.backplane
        if backplane is not None:
            backplane.occupancy_changed(name)
        return 0


cdef class GroupOwner(Scheduler):
    """The part of a Server that is called for every message of a chat."""

    cdef readonly Groups _groups

    def __cinit__(self):
        self._groups = Groups()

    def group(self, name):
        """The group of that name, which exists as soon as it is named."""
        return self._groups.get(name)


cdef inline bint is_open(Connection conn) noexcept:
    return not fr_load8(&conn.channel.refusing)


cdef int check_name(name) except -1:
    if isinstance(name, tuple):
        for part in name:
            check_name(part)
    elif not isinstance(name, (str, int, bytes)):
        # Anything else could not be named to another process.
        raise TypeError(f"a group's name must be a str, an int, bytes or a tuple of those, not {name!r}")
    return 0


cdef list sort_into_cohorts(list connections, bint accepted_only):
    cdef dict by_wire = {}  # and then by framing
    cdef list cohorts = []
    cdef Cohort cohort = None
    cdef Connection conn
    for conn in connections:
        if accepted_only and (<Endpoint>conn.channel.endpoint).link is not None:
            continue
        framing = current_framing(conn)
        if cohort is None or cohort.wire is not conn.wire or cohort.framing is not framing:
            if conn.wire not in by_wire:
                by_wire[conn.wire] = {}
            cohort = (<dict>by_wire[conn.wire]).get(framing)
            if cohort is None:
                cohort = by_wire[conn.wire][framing] = Cohort()
                cohort.wire, cohort.framing, cohort.members = conn.wire, framing, []
                cohorts.append(cohort)
        cohort.members.append(conn)
    return cohorts
