"""Comparing models on one table and one statement of errors."""
