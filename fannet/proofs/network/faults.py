"""Why a record is no proof. The walk gives a number, and `REASONS` has its words."""

REASONS = [""]
NONE = 0


def _fault(reason: str) -> int:
    REASONS.append(reason)
    return len(REASONS) - 1


def _at_entry(reason: str) -> int:
    return _fault("entry {entry:,} " + reason)


STOPPED = _fault("the check was stopped")
NOT_COVERED = _fault("it ends after {entry:,} entries, with part of the box not covered")
FALSE_BOUND = _at_entry("gives unit {index} the {side} bound {number:.9g}, which does not follow")
FALSE_LEAF = _at_entry("closes a leaf, but its multipliers do not show it to be safe")
NO_NUMBER = _at_entry("has a negative index, or no finite number")
AFTER_END = _at_entry("comes after the end of the proof")
UNKNOWN_OPERATION = _at_entry("has an unknown operation")
NO_UNIT = _at_entry("names a unit that the network does not have")
NOT_LIVE = _at_entry("names a clause that is not live")
NEGATIVE_MULTIPLIER = _at_entry("gives a constraint or a cut a negative multiplier")
NOT_ONLY_CLAUSE = _at_entry("rests on a constraint that is not that of the only live clause")
OTHER_CLAUSE = _at_entry("rests on the constraint of another clause")
BETWEEN_STEPS = _at_entry("splits a stepped input between its steps")
TOO_MANY_PENDING = _at_entry("leaves too many nodes pending")
UNDEFINED_CUT = _at_entry("uses a cut that is not defined")
NO_RELU = _at_entry("cuts a unit that is no first-layer ReLU")
TOO_MANY_CUTS = _at_entry("numbers a cut too high")
NO_CUT = _at_entry("gives a share to no cut, or in no input")
NO_SET = _at_entry("is not a set of inputs")
TOO_MANY_PRODUCTS = _at_entry("is one claim by products too many")
