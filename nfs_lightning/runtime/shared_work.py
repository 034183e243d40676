"""A job's steps, each done once: shared out among the processes, and kept in the journal."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from nfs_lightning.runtime.blocks import core_pool, cores_for
from nfs_lightning.runtime.checkpoint import State
from nfs_lightning.runtime.journal import Journal
from nfs_lightning.runtime.sharding import Team

Measures = dict[str, Tensor]
"""Named tensors on the CPU, each with a row for every item."""
MOST_BLOCKS = 256
"""For each core. Past that they take several steps, since each costs a file and its results fragment the heap."""


@dataclass(frozen=True)
class SharedWork:
    team: Team = field(default_factory=Team)
    journal: Journal = field(default_factory=Journal)
    prefix: str = ""
    """Of its steps' names in the journal."""

    def within(self, name: str) -> Self:
        return replace(self, prefix=f"{self.prefix}{name}-")

    def recalled(self, name: str) -> list[State]:
        """What the journal holds under that name or pattern."""
        return self.team.by_leader(lambda: self.journal.recall(self.prefix + name))

    def once(self, name: str, step: Callable[[], State]) -> State:
        """The state that `step` gives, in every process. Only the leader does it, and only if the journal lacks it."""
        earlier = self.recalled(name)
        return earlier[0] if earlier else self.team.by_leader(lambda: self.journal.store(self.prefix + name, step()))

    def each(
        self, name: str, count: int, step: Callable[[int], State], watch: Callable[[int, int], None]
    ) -> list[State]:
        """The states of `count` large steps, in order. The leader tells `watch` how many of them are done."""

        def do(number: int) -> State:
            return self.journal.store(f"{self.prefix}{name}-{number}", step(number) | {"number": number})

        earlier, mine = self.recalled(f"{name}-*"), []
        for state in self.team.work(do, sorted(set(range(count)) - {state["number"] for state in earlier})):
            mine.append(state)
            if self.team.leads:
                watch(min(count, len(earlier) + self.team.size * len(mine)), count)
        return sorted(earlier + self.team.gather(mine), key=lambda state: state["number"])

    def over(
        self,
        name: str,
        count: int,
        size: int,
        step: Callable[[np.ndarray], Measures],
        on_cores: bool = False,
        watch: Callable[[int, Measures], None] | None = None,
    ) -> Measures:
        """The measures of `count` independent items, in order. `step` takes the places of up to `size` of them.

        With `on_cores`, the cores of a CPU share that size, and each takes blocks of its own. After each of its blocks,
        the leader calls `watch` with the number of items that are done and the block's measures.
        """
        team, blocks = self.team, self.recalled(f"{name}-*")
        pending = np.setdiff1d(np.arange(count), [place for block in blocks for place in block["places"].tolist()])
        cores = cores_for(team.device) if on_cores else 1
        fitting, mine, done = _WithinMemory(step, math.ceil(size / cores)), [], count - len(pending)
        rounds = math.ceil(min(count / size, MOST_BLOCKS) / team.size)
        size = math.ceil(count / (rounds * cores * team.size))  # so that all finish together

        def do_block(places: np.ndarray) -> State:
            block = fitting(places) | {"places": torch.tensor(places)}
            return self.journal.store(f"{self.prefix}{name}-{places[0]}", block)

        with core_pool(cores) as each_core:
            for block in team.work(do_block, team.split(pending, size), each_core):
                mine.append(block)
                done = min(count, done + team.size * len(block["places"]))
                if watch and team.leads:
                    watch(done, block)
        measures = joined(blocks + team.gather(mine))
        _, order = np.unique(measures.pop("places").numpy(), return_index=True)
        return {name: values[order] for name, values in measures.items()}


def joined(parts: Sequence[Measures]) -> Measures:
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


@dataclass
class _WithinMemory:
    """A step that takes at most `size` items at a time, and halves that whenever the device runs out of memory."""

    step: Callable[[np.ndarray], Measures]
    size: int

    def __call__(self, places: np.ndarray) -> Measures:
        parts = []
        while len(some := places[: self.size]):
            try:
                parts.append(self.step(some))
                places = places[len(some) :]
            except torch.OutOfMemoryError:
                if len(some) == 1:
                    raise
                self.size = len(some) // 2
        return joined(parts)
