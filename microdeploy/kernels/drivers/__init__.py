"""Loops, windows, borders, row ranges and overlap, written once for every instruction set."""
