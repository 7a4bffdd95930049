"""A model file to a smaller one, before it is compiled."""
