"""Reads and checks model files, for the compiler and for the references."""
