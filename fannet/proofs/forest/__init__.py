"""The record of a proof about a tree ensemble, and its checker."""
