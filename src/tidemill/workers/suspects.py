"""Finding the item that makes a whole batch fail, as one does that kills its worker."""

PIECES = 128  # many, since each further failure may cost a worker and its time limit


class Suspects:
    """Items run in order. Those of a failed batch run again in smaller ones, until the bad item is alone."""

    def __init__(self) -> None:
        self._failed: list[tuple[int, int]] = []  # for each failed batch, its items left and the size to try

    @property
    def batch_size(self) -> int | None:
        """How many items the next batch may have, or None if none is under suspicion."""
        return min(self._failed[-1]) if self._failed else None

    def failed(self, count: int) -> None:
        self._failed.append((count, max(1, count // PIECES)))

    def passed(self, count: int) -> None:
        self._failed = [(left - count, size) for left, size in self._failed if left > count]
