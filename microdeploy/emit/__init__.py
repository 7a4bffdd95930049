"""Plan to the C library and its metadata."""
