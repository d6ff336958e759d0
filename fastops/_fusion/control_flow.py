"""Tells a check, such as `if np.any(x < 0): raise ...`, from a branch, by a frame's bytecode."""

import dis
from bisect import bisect_right
from functools import lru_cache
from types import CodeType, FrameType

_JUMPS = frozenset([*dis.hasjrel, *dis.hasjabs])
_ALWAYS_JUMP = ("JUMP_FORWARD", "JUMP_BACKWARD")
_RAISES = ("RAISE_VARARGS", "RERAISE")
_LEAVES = ("RETURN_", "YIELD_")
_ENDS_STATEMENT = ("STORE_", "DELETE_", "POP_TOP", "FOR_ITER", *_RAISES, *_LEAVES)
_IDLE = ("NOP", "NOT_TAKEN", "POP_TOP", "EXTENDED_ARG", *_ALWAYS_JUMP)
_RETURNS_NONE = -1  # Python copies this end of a function, so it has no one place


class _Flow:
    """The instructions of a code object, by their places. Handlers of exceptions are left out."""

    def __init__(self, code: CodeType) -> None:
        self._steps = list(dis.get_instructions(code))
        self._offsets = [step.offset for step in self._steps]
        self._following = list(map(self._successors, range(len(self._steps))))

    def place_of(self, offset: int) -> int:
        return bisect_right(self._offsets, offset) - 1

    def _successors(self, place: int) -> list[int]:
        step = self._steps[place]
        if step.opname.startswith((*_RAISES, *_LEAVES)):
            return []
        target = [self.place_of(step.argval)] if step.opcode in _JUMPS else []
        return target if step.opname.startswith(_ALWAYS_JUMP) else [place + 1, *target]

    def only_raises(self, place: int) -> bool:
        pending, seen = [place], {place}
        while pending:
            if self._steps[place := pending.pop()].opname.startswith(_LEAVES):
                return False
            pending += {*self._following[place]} - seen
            seen.update(self._following[place])
        return any(self._steps[place].opname in _RAISES for place in seen)

    def _landing(self, place: int) -> int:
        """The first instruction from `place` on that does something."""
        seen = set()
        while self._steps[place].opname.startswith(_IDLE) and place not in seen:
            seen.add(place)
            (place,) = self._following[place]
        first, *rest = self._steps[place : place + 2]
        returns = first.opname == "RETURN_CONST" or (
            first.opname == "LOAD_CONST" and rest[0].opname == "RETURN_VALUE"
        )
        if returns and first.argval is None:
            return _RETURNS_NONE
        # Python also copies other short ends of a function, and the copies share their source.
        twins = (x.opname == first.opname and x.positions == first.positions for x in self._steps)
        return list(twins).index(True)

    def _ways_on(self, place: int) -> set[int] | None:
        """Where the test at `place` leads, other than to a `raise`. None if it is no test."""
        while len(following := self._following[place]) == 1 and following[0] > place:
            if self._steps[place].opname.startswith(_ENDS_STATEMENT):
                return None
            place = following[0]
        if "_IF_" not in self._steps[place].opname:
            return None
        return {self._landing(x) for x in following if not self.only_raises(x)}

    def is_check(self, place: int) -> bool:
        """Whether all ways from `place` that do not raise meet again, through tests alone."""
        ways = {place}
        while (further := self._ways_on(place)) is not None:
            ways = (ways - {place}) | further
            if len(ways) <= 1:
                return True
            # With `and` and `or`, the rest of the test lies before what follows it.
            if not (ahead := [way for way in ways if way > place]):
                break
            place = min(ahead)
        return False


_flow_of = lru_cache(256)(_Flow)


@lru_cache(4096)
def _is_check(code: CodeType, offset: int) -> bool:
    flow = _flow_of(code)
    return flow.is_check(flow.place_of(offset))


def is_checking(frame: FrameType) -> bool:
    """Whether the frame is in a test that decides nothing but whether to raise."""
    return _is_check(frame.f_code, frame.f_lasti)


def is_failing(frame: FrameType) -> bool:
    """Whether the frame can only raise from here on, as when it writes an error's message."""
    flow = _flow_of(frame.f_code)
    return flow.only_raises(flow.place_of(frame.f_lasti))
