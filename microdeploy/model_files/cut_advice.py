"""Finds the `--inputs` and `--outputs` that leave out the operators which cannot be compiled."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from microdeploy.errors import InputError
from microdeploy.model_files.cuts import Cut, can_be_an_end, cut_between
from microdeploy.model_files.outlines import Key, Outline

# Of the refused operators at either end, between which a cut is tried.
_MOST_TRIED = 8


def cut_advice(outline: Outline, cut: Cut | None, refused: Collection[tuple[int, int]]) -> str:
    """`refused` holds subgraphs and indices. Nothing, if no operator would be left."""
    cut = cut or cut_between(outline, outline.inputs, outline.outputs)
    starts, ends = ([tensor.key for tensor in side] for side in (cut.inputs, cut.outputs))
    subgraphs = {subgraph for subgraph, _ in refused}
    operators = (outline.operators[index] for index in cut.operators)
    culprits = [x.index for x in operators if (0, x.index) in refused or x.subgraphs & subgraphs]
    splits = range(len(culprits) + 1)
    found: dict[str, Cut] = {}
    for count in sorted({*splits[:_MOST_TRIED], *splits[-_MOST_TRIED:]}):
        with suppress(InputError):
            part = _between(outline, cut, starts, ends, culprits[:count], culprits[count:])
            if part and set(culprits).isdisjoint(part.operators):
                found[part.flags] = part
    best = sorted(found.values(), key=lambda part: -len(part.operators))[:2]
    lines = [
        f"  {part.flags}    (keeps {len(part.operators)} of {len(outline.operators)} operators)"
        for part in best
    ]
    return "\n".join([f"To cut {'it' if len(refused) == 1 else 'them'} off, give:", *lines]) * bool(
        lines
    )


def _between(
    outline: Outline,
    cut: Cut,
    starts: Sequence[Key],
    ends: Sequence[Key],
    early: list[int],
    late: list[int],
) -> Cut | None:
    """All that comes after the `early` operators, and before the `late` ones."""
    varying = outline.downstream(starts) & set(cut.operators)
    while True:
        before = {*early, *outline.upstream(_reads(outline, early), starts)}
        after = {*late, *outline.downstream(outline.written_by(late))} & set(cut.operators)
        middle = sorted(varying - before - after)
        own = outline.written_by(middle)
        given = {*starts, *outline.written_by(before & {*varying, *early})}
        inputs = [key for key in _reads(outline, middle) if key in given]
        inputs = [key for key in starts if key in inputs] + [x for x in inputs if x not in starts]
        outputs = [
            key for key in dict.fromkeys([*ends, *_reads(outline, sorted(after))]) if key in own
        ]
        # Where a string or a spectrum would pass, the cut moves inwards.
        readers = [
            x.index for key in inputs if _is_unfit(outline, key) for x in outline.readers[key]
        ]
        writers = [outline.writers[key].index for key in outputs if _is_unfit(outline, key)]
        readers = [index for index in readers if index in middle]
        if not (writers or readers):
            break
        early, late = [*early, *readers], [*late, *writers]
    if not outputs:
        return None
    needed = _reads(outline, sorted(outline.upstream(outputs, inputs)))
    return cut_between(outline, [key for key in inputs if key in needed], outputs)


def _reads(outline: Outline, operators: Sequence[int]) -> list[Key]:
    return list(dict.fromkeys(key for index in operators for key in outline.operators[index].reads))


def _is_unfit(outline: Outline, key: Key) -> bool:
    return not can_be_an_end(outline.tensors[key]) or outline.tensors[key].dtype == "string"
