"""Reads text as people save it, and writes files without losing any."""
