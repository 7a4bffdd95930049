"""Results to people: terminal tables, JSON and HTML."""
