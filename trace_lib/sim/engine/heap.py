"""Binary heaps of requests, side by side in one array."""

from trace_lib.sim.engine.state import LISTED, Key, Record, State

# SORTER is for passing use. TIMERS holds what runs, by its next event. From KINDS on, each kind of
# request has a heap of those that wait.
SORTER, TIMERS, KINDS = range(3)


def top(s: State, heap: int) -> Record:
    return s.entries[s.heaps[heap].first]


def member(s: State, heap: int, slot: int) -> int:
    number: int = s.entries[s.heaps[heap].first + slot].request
    return number


def push(s: State, heap: int, key: Key, number: int) -> None:
    s.heaps[heap].count += 1
    _settle(s, heap, s.heaps[heap].count - 1, key, number)


def remove(s: State, heap: int, slot: int) -> int:
    """Take out the request in this slot, of which 0 has the lowest key."""
    number = member(s, heap, slot)
    s.heaps[heap].count -= 1
    last = s.entries[s.heaps[heap].first + s.heaps[heap].count]
    if slot < s.heaps[heap].count:
        _settle(s, heap, slot, key_of(last), last.request)
    return number


def list_sorted(s: State) -> int:
    """Empty SORTER into the list LISTED, and return its length."""
    count: int = s.heaps[SORTER].count
    for i in range(count):
        s.lists[LISTED, i] = remove(s, SORTER, 0)
    return count


def key_of(entry: Record) -> Key:
    return entry.a, entry.b, entry.c, entry.d


def _settle(s: State, heap: int, slot: int, key: Key, number: int) -> None:
    """Move the hole at `slot` up or down to where the key belongs, and fill it."""
    entries, slots, first, count = s.entries, s.slots, s.heaps[heap].first, s.heaps[heap].count
    while True:
        other = (slot - 1) >> 1
        if slot == 0 or key_of(entries[first + other]) <= key:
            other = 2 * slot + 1
            if other + 1 < count:
                other += key_of(entries[first + other + 1]) < key_of(entries[first + other])
            if other >= count or key <= key_of(entries[first + other]):
                break
        entries[first + slot] = entries[first + other]
        if heap != SORTER:
            slots[entries[first + slot].request] = slot
        slot = other
    entry = entries[first + slot]
    entry.a, entry.b, entry.c, entry.d = key
    entry.request = number
    if heap != SORTER:
        slots[number] = slot
