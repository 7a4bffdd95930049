"""What the tests share: models that they build themselves, and ways to run them."""
