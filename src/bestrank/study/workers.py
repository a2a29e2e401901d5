"""Running jobs in order, in this process."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

Group = tuple[Any, Sequence[Any]]  # a large value, and the jobs that need it


class Workers:
    """This process. `cluster.Cluster` has the same methods."""

    def map(self, function: Callable[..., Any], jobs: Iterable[Any], *shared: Any) -> Iterator[Any]:
        """`function(job, *shared)` for each job, in order."""
        return (function(job, *shared) for job in jobs)

    def map_groups(
        self, function: Callable[..., Any], groups: Iterable[Group], *shared: Any
    ) -> Iterator[Any]:
        """`function(job, value, *shared)` for each job of each group, in order."""
        return (function(job, value, *shared) for value, jobs in groups for job in jobs)

    def share(self, name: str, value: Any) -> Any:
        """What to pass in `shared` for a large value that all of a run's notebooks need."""
        return value

    def release(self) -> None:
        """Let go of all that was shared for this run."""
