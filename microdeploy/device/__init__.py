"""Firmware to results: the serial protocol, and the processes that stand in for boards."""
