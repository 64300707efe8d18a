"""Makes Ctrl-C and SIGTERM wait while finished decisions are being archived."""

import signal
import threading
from types import FrameType
from typing import Any, ClassVar, Self


class Interrupts:
    """A block in which either signal raises KeyboardInterrupt: at once, or at `release` after a `hold`.

    A second signal does not wait, and sets `forced`.
    """

    active: ClassVar["Interrupts | None"] = None

    def __init__(self) -> None:
        self._earlier: dict[int, Any] = {}
        self._held = self.pending = self.forced = False

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            Interrupts.active = self
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) in (signal.default_int_handler, signal.SIG_DFL):
                    self._earlier[number] = signal.signal(number, self._interrupt)
        return self

    def __exit__(self, *_: object) -> None:
        if Interrupts.active is self:
            Interrupts.active = None
        for number, handler in self._earlier.items():
            signal.signal(number, handler)

    def hold(self) -> None:
        self._held = True

    def release(self) -> None:
        self._held = False
        if self.pending:  # Also true if the policy's own code swallowed the first KeyboardInterrupt.
            raise KeyboardInterrupt

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        self.forced, self.pending = self.pending, True
        if self.forced or not self._held:
            raise KeyboardInterrupt


def signalled() -> bool:
    """Whether the run under way has had a signal."""
    return bool(Interrupts.active and Interrupts.active.pending)
