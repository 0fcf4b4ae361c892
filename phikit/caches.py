"""The cache in which plans and traces are kept."""


class Cache[Key, Value](dict[Key, Value]):
    """Starts afresh when it is full. A look-up is a plain dict's, with no order to keep up."""

    def __init__(self, capacity: int = 4096) -> None:
        self.capacity = capacity

    def __setitem__(self, key: Key, value: Value) -> None:
        if len(self) >= self.capacity and key not in self:
            self.clear()
        super().__setitem__(key, value)
