"""Random networks: `recipes` draws them, `graphs` builds them, `trials` judges them."""
