"""Repairing a model, by its weights or its threshold, for its weakest class or group."""
