"""Plants faults in the generated library of the project in `out`."""

import re
from pathlib import Path


def plant(symbol, statement):
    """Have a function end with `statement`."""
    layers = next(Path("out/model/src").glob("*_layers.c"))
    source = layers.read_text()
    parameters = re.search(rf"void {symbol}\(([^)]*)\)", source)[1]
    names = ", ".join(re.findall(r"(\w+)(?:,|$)", parameters))
    wrapper = f"void {symbol}({parameters}) {{ sound({names}); {statement} }}\n"
    layers.write_text(source.replace(f"void {symbol}(", "static void sound(") + wrapper)


def flip_last_bit(symbol):
    """Of a constant's last element."""
    constants = next(Path("out/model/src").glob("*_constants.c"))
    source = constants.read_text()
    end = source.index(",\n}};", source.index(f" {symbol} "))
    constants.write_text(f"{source[:end]} ^ 1{source[end:]}")
