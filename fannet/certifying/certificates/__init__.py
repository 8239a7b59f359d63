"""Certificates: what they claim, and checking that with no search."""
