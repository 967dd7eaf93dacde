"""The recorder, which runs in the traced program's process and writes its event log.

It requires Python 3.12, imports nothing from Foldseal, and imports NumPy only after the program.
"""

from .monitor import Recorder

__all__ = ["Recorder"]
