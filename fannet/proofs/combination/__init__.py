"""The checker for a `Combination`."""
