"""What any stage raises when the machine has too little of something."""


class NoRoomError(Exception):
    """Its message continues "The model does not fit the machine:"."""

    def __init__(self, layer: str, memory: str, needed: int, there: int, unit: str = "bytes") -> None:
        self.layer, self.times_over = layer, needed / there
        self.setting = "dispatch.events" if unit == "events" else f"{memory.lower()}.size"
        super().__init__(
            f"layer {layer} needs {needed:,} {unit} of {memory} at once, and there are {there:,}. Raise {self.setting}"
        )
