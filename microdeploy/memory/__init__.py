"""Program to Plan: a fixed address for every buffer."""
