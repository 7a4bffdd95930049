"""Breaks long lines of C. Names and expressions come from the model, so no template can."""

from itertools import accumulate

WIDTH = 100


def wrapped(source: str) -> str:
    lines: list[str] = []
    for line in source.split("\n"):
        margin = " " * (len(line) - len(line.lstrip()) + 4)
        joint = " \\" * line.lstrip().startswith("#")
        # Where a line's end has a meaning, it is left alone.
        is_fixed = "//" in line or "#include" in line or "\\" in "".join([line, *lines[-1:]])
        while len(line) > WIDTH and not is_fixed and (at := _best_break(line, len(margin))):
            lines.append(line[:at] + joint)
            line = margin + line[at:].lstrip()
        lines.append(line)
    return "\n".join(lines)


def _best_break(line: str, margin: int) -> int:
    """Late, in few brackets, and after a comma or before a weak operator. Never inside quotes."""
    depths = list(accumulate((c in "([") - (c in ")]") for c in line))
    scores = {
        at: at - 16 * depths[at - 1] + 40 * (line[at - 1] in ",;") + 24 * (line[at + 1] in "+-?:&|")
        for at in range(margin + 1, WIDTH - 1)
        if (line[at] == " " != line[at - 1]) or line[at - 1] == "("
        if not any(line.find(quote) < at <= line.rfind(quote) for quote in "\"'")
    }
    return max(scores, key=scores.__getitem__, default=0)
