"""The text of one generated assembly routine, whatever its instruction set."""

import hashlib

from microdeploy.kernels.legacy import Support


class Listing:
    symbol_prefix = "md"

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._labels = 0

    def comment(self, text: str) -> None:
        self._lines.append(f"    /* {text} */")

    def new_label(self) -> int:
        self._labels += 1
        return self._labels

    def place(self, label: int) -> None:
        self._lines.append(f"{label}:")

    def routine(self, stem: str, parameters: str) -> Support:
        """Named after its text, so that layers share exactly the routines that are equal."""
        text = "\n".join(self._lines)
        symbol = f"{self.symbol_prefix}_{stem}_{hashlib.sha256(text.encode()).hexdigest()[:12]}"
        return Support(symbol, text, "asm", f"void {symbol}({parameters});")
