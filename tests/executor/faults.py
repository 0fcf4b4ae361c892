"""What the executor raises."""

import numpy as np


class Fault(Exception):
    """The program did something that traps on a GPU, is undefined there, or is not supported."""


class LaneFault(Fault):
    """A fault at one position among the active lanes. The scheduler adds instruction and thread."""

    def __init__(self, message: str, position: int = 0):
        super().__init__(message)
        self.position = int(position)


def forbid(offending: np.ndarray, message: str) -> None:
    """Fault at the first active lane whose entry or row of `offending` holds a true value."""
    if offending.any():
        raise LaneFault(message, np.nonzero(offending)[0][0])
