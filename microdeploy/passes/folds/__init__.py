"""The classic folds, each written once for every format. None changes a bit of an integer."""
