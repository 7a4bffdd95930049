"""Boards, platforms and toolchains: a C library to a firmware image."""
