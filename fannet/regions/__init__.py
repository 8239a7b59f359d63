"""The sets of inputs that noise allows."""
