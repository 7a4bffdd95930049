"""What tests and benchmarks share: models that they build themselves, and ways to run them."""
