"""A training loop's own step, loss and learning rate, found with no edit to it."""
