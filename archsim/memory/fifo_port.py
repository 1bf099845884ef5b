"""A resource that serves one request at a time, in order of arrival."""


class FifoPort:
    """A request's end is known as it arrives, so the port needs no process: its client waits until then."""

    __slots__ = ("free",)

    def __init__(self) -> None:
        self.free = 0

    def serve(self, now: int, ticks: int) -> int:
        """Returns the tick at which the request is done."""
        self.free = (now if now > self.free else self.free) + ticks
        return self.free
