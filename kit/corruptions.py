"""Small changes to a generated library, such as a bad merge or a slip in a kernel would make."""

import re
from dataclasses import dataclass
from pathlib import Path

_COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)
# Directives, labels, and the hooks by which the firmware watches.
_NOT_CODE = re.compile(r"\s*(#(?!define MD_\w+ \(&)|\.|\w+:$|\w+_(TRACE|AFTER)\()")
_NUMBER = r"(?<![\w.])(0x[0-9a-f]+|\d+)(?![\d.:fbx])"
_SWAPS = {
    ".c": {" + ": " - ", " - ": " + ", " * ": " + ", " < ": " <= ", " <= ": " < ", " > ": " >= "}
    | {" >= ": " > ", " == ": " != ", " && ": " || ", " >> ": " << ", " += ": " -= "}
    | {"md_max_": "md_min_", "md_min_": "md_max_"},
    ".S": {"add ": "sub ", "adds ": "subs ", "sub ": "add ", "subs ": "adds ", "bne ": "bpl "}
    | {"sxtb16": "uxtb16", "smlad ": "smladx ", "smmlar": "smmla", "asr": "lsr", "ssat": "usat"}
    | {"smlabb": "smlabt", "smlatt": "smlatb", "ldrsb": "ldrb", "strb": "strh"},
}
_WHOLE_STATEMENT = {".c": r"(?<=^    ) *\w[^{}]*;$", ".S": r"(?<=^    )\w.*$"}


@dataclass(frozen=True)
class Corruption:
    path: Path
    line: int
    # The whole file, and the changed line before and after.
    text: str
    before: str
    after: str


def corrupt_constant(folder, random):
    """One element of any array: its top bit, any other bit, or off by one or by 1,024."""
    path = next(folder.glob("*_constants.c"))
    text = path.read_text()
    arrays = list(re.finditer(r"= \{\{\n([^}]*)\}\};", text))
    array = arrays[random.integers(len(arrays))]
    numbers = list(re.compile(r"-?\b(0x[0-9a-f]+|\d+)\b").finditer(text, *array.span(1)))
    number = numbers[random.integers(len(numbers))]
    value, is_packed = int(number[0], 0), "x" in number[0]
    bits = 4 * (len(number[0]) - 2) if is_packed else max(abs(value).bit_length(), 7)
    changed = [value ^ 1 << bits - 1, value ^ 1 << int(random.integers(bits)), value + 1]
    changed += [value + 1024] * (bits > 10)
    new = changed[random.integers(len(changed))]
    return _replaced(path, text, number.span(), hex(new % 2**bits) if is_packed else str(new))


def corrupt_code(folder, random):
    """A number, an operator, a register or a whole statement. Each file is as likely."""
    paths = sorted(x for x in folder.glob("*.[cS]") if not x.name.endswith("_constants.c"))
    path = paths[random.integers(len(paths))]
    text = path.read_text()
    kinds = [(_NUMBER, _other_number), (_WHOLE_STATEMENT[path.suffix], lambda *_: "")]
    swaps = _SWAPS[path.suffix]
    kinds += [("|".join(map(re.escape, swaps)), lambda old, _: swaps[old])]
    kinds += [(r"\br\d+\b", lambda *_: f"r{random.integers(13)}")] * (path.suffix == ".S")
    pattern, change = kinds[random.integers(len(kinds))]
    sites = list(_sites(text, pattern))
    if not sites:
        return corrupt_code(folder, random)
    start, end = sites[random.integers(len(sites))]
    return _replaced(path, text, (start, end), change(text[start:end], random))


def _other_number(old, random):
    value = int(old, 0)
    new = [value + 1, abs(value - 1), value + 4, value * 2 + (not value)][random.integers(4)]
    return hex(new) if "x" in old else str(new)


def _sites(text, pattern):
    code = _COMMENT.sub(lambda comment: re.sub(r"[^\n]", " ", comment[0]), text)
    for line in re.finditer(r".+", code):
        if not _NOT_CODE.match(line[0]):
            for site in re.finditer(pattern, line[0]):
                yield line.start() + site.start(), line.start() + site.end()


def _replaced(path, text, span, new):
    start, end = span
    changed, line = text[:start] + new + text[end:], text.count("\n", 0, start)
    before, after = (version.split("\n")[line].strip() for version in (text, changed))
    return Corruption(path, line + 1, changed, before, after)
