"""The training loop, its steps, prediction, and the checks on them."""
