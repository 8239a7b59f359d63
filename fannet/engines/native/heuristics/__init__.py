"""The native engine's guesses. A poor one costs time, and never makes a proof wrong.

Code here changes a node only through `trusted.bounds.improve`, which proves what it claims.
"""
