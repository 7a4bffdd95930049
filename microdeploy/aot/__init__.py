"""The AOT executor: Relax to a Program of buffers, constants and calls."""
