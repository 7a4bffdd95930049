"""The wiring of a model's main graph, in one form for every format that can be cut."""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property

# A tensor's index in a TFLite file, or its name in an ONNX file.
Key = int | str


@dataclass(frozen=True)
class Tensor:
    key: Key
    name: str
    # Empty if the file does not tell, and None for a shape or an extent that it does not.
    dtype: str
    shape: tuple[int | None, ...] | None
    # What a signature calls it.
    alias: str = ""
    is_constant: bool = False
    is_state: bool = False


@dataclass(frozen=True)
class Operator:
    index: int
    type: str
    reads: tuple[Key, ...]
    writes: tuple[Key, ...]
    # The variables that it reads or sets, itself or in the subgraphs that it runs.
    states_read: frozenset[Hashable] = frozenset()
    states_set: frozenset[Hashable] = frozenset()
    subgraphs: frozenset[int] = frozenset()

    def __str__(self) -> str:
        return f"#{self.index} {self.type}"


@dataclass(frozen=True)
class Outline:
    # Those that the graph uses.
    tensors: dict[Key, Tensor]
    operators: list[Operator]
    inputs: tuple[Key, ...]
    outputs: tuple[Key, ...]

    @cached_property
    def writers(self) -> dict[Key, Operator]:
        return {key: operator for operator in self.operators for key in operator.writes}

    @cached_property
    def readers(self) -> dict[Key, list[Operator]]:
        readers: dict[Key, list[Operator]] = {key: [] for key in self.tensors}
        for operator in self.operators:
            for key in operator.reads:
                readers[key].append(operator)
        return readers

    @cached_property
    def places(self) -> dict[Key, str]:
        """`input:0`, `op:7` or `op:7.1`, which serve where a name is absent, shared or awkward."""
        places = {key: f"input:{at}" for at, key in enumerate(self.inputs)}
        for operator in self.operators:
            for at, key in enumerate(operator.writes):
                places.setdefault(key, f"op:{operator.index}" + f".{at}" * (at > 0))
        return places

    @cached_property
    def _name_counts(self) -> Counter[str]:
        return Counter(name for t in self.tensors.values() for name in {t.name, t.alias})

    def label(self, key: Key) -> str:
        """What to type for a tensor: its name, if that is plain and its own, or else its place."""
        name = self.tensors[key].alias or self.tensors[key].name
        is_plain = name.isprintable() and 0 < len(name) <= 60 and set(name).isdisjoint(",;")
        is_own = self._name_counts[name] == 1 and name == name.strip()
        return name if is_plain and is_own else self.places.get(key, name)

    def upstream(self, keys: Iterable[Key], stops: Iterable[Key] = ()) -> set[int]:
        """The operators that these tensors need, with those that set a variable which they read."""
        found: set[int] = set()
        writers = {key: self.writers[key] for key in self.writers.keys() - set(stops)}
        setters = [operator for operator in self.operators if operator.states_set]
        queue = [writers[key] for key in keys if key in writers]
        while queue:
            if (operator := queue.pop()).index not in found:
                found.add(operator.index)
                queue += [writers[key] for key in operator.reads if key in writers]
                queue += [x for x in setters if x.states_set & operator.states_read]
        return found

    def downstream(self, keys: Iterable[Key]) -> set[int]:
        """The operators whose results depend on these tensors, in this run or a later one."""
        found: set[int] = set()
        getters = [operator for operator in self.operators if operator.states_read]
        queue = [operator for key in keys for operator in self.readers[key]]
        while queue:
            if (operator := queue.pop()).index not in found:
                found.add(operator.index)
                queue += [reader for key in operator.writes for reader in self.readers[key]]
                queue += [x for x in getters if x.states_read & operator.states_set]
        return found

    def written_by(self, operators: Iterable[int]) -> set[Key]:
        return {key for index in operators for key in self.operators[index].writes}
