"""The engine that seeks counterexamples from a model's outputs alone, and proves nothing."""
