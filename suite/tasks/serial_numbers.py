"""Numbering Python targets in order of creation.

pytest-xdist workers collect the same modules in the same order, so a number that is allocated
during collection identifies the same task in every worker. The plugin imports this module, so it
must stay cheap to import.
"""

from itertools import count

_counter = count()


def allocate_serial_number() -> int:
    """Return a number that is higher than every earlier one."""
    return next(_counter)
