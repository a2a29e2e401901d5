"""The core's search jobs, with their answers stored, and computed on the cluster if there is one.

An answer's name covers the very tensors that went in and the source of the core. So whatever a notebook
changes, or an edit to the library, an old answer cannot pass for a new one.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from weakref import WeakKeyDictionary

from bestrank.code import code_digest
from bestrank.lens.lens import Draw, Identity, Lens, Output
from bestrank.model.head import Head
from bestrank.search import Job, compute
from bestrank.search_plan import Block, Reading, Tensors
from bestrank.study.held import unload
from bestrank.study.scheduler import open_workers
from bestrank.study.store import ABOVE_THE_CORE, Store, checksum, entry_name
from bestrank.terminal import progress

Task = tuple[Job, Lens, list[int], int]  # with a lens that has left its matrices behind, and where those are
LABELS = {"grid": "cell ranks", "minima": "best-ranks", "everything": "scan", "draw": "draws"}


class Cache:
    def __init__(self, store: Store, owner: Path) -> None:
        self.store, self.owner = store, owner
        self._heads: WeakKeyDictionary[Head, tuple[list[int], str]] = WeakKeyDictionary()

    def __call__(
        self, job: Job, readings: Sequence[Reading], blocks: Sequence[Block], head: Head
    ) -> Iterator[Tensors]:
        """What `search.compute` gives. Missing answers are computed first, and stored one by one."""
        kinds = {type(one) for lens, _ in readings for one in (lens, lens.base)}
        if not (blocks and self.store.writable and kinds <= {Lens, Identity, Output, Draw}):
            return compute(job, readings, blocks, head)  # no name could cover a subclass's own code
        bases = list(dict.fromkeys(lens.base for lens, _ in readings))
        keys = {base: checksum("lens", base.tensors()) for base in bases}
        kind = "draw" if isinstance(readings[0][0], Draw) else job.__name__
        code, head_key = code_digest(ABOVE_THE_CORE), self._key_of(head)
        names = [
            [
                entry_name(
                    kind, job.__name__, block, head_key, keys[lens.base], _recipe(lens), layers, code=code
                )
                for lens, layers in readings
            ]
            for block in map(_key_of_block, blocks)
        ]
        tasks = [
            (job, lens.with_base(Identity()), layers, bases.index(lens.base)) for lens, layers in readings
        ]
        missing = [
            {name: task for name, task in zip(row, tasks, strict=True) if name not in self.store}
            for row in names
        ]
        if left := [name for todo in missing for name in todo]:
            total = len(blocks) * len(readings)
            groups = ((blocks[index], list(todo.values())) for index, todo in enumerate(missing) if todo)
            with open_workers(self.owner) as workers, progress(LABELS[kind], total, total - len(left)) as bar:
                shared = [workers.share(head_key, head), *(workers.share(keys[base], base) for base in bases)]
                for name, answer in zip(left, workers.map_groups(_answer, groups, *shared), strict=True):
                    self.store[name] = answer
                    bar.update()
        return (self.store[name] for row in names for name in row)

    def _key_of(self, head: Head) -> str:
        """A large head takes seconds to hash, so that is done again only if it was changed in place."""
        versions = [tensor._version for tensor in head.tensors().values()]
        if self._heads.get(head, ([], ""))[0] != versions:
            self._heads[head] = versions, checksum("head", head.tensors())
        return self._heads[head][1]

    def __repr__(self) -> str:
        return f"Cache(of the run {self.owner.name})"


def _key_of_block(block: Block) -> str:
    values = {str(layer): residuals for layer, residuals in block.values.items()}
    return checksum(repr((block.sizes, block.words)), values | {"scored": block.scored})


def _recipe(lens: Lens) -> object:
    return lens.recipe if isinstance(lens, Draw) else None


def _answer(task: Task, block: Block, head: Head, *bases: Lens) -> Tensors:
    unload()  # a worker that extracted still holds the model, and the search needs its room
    job, lens, layers, base = task
    return job((lens.with_base(bases[base]), layers), block, head)
