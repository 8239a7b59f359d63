"""The engine for a `Combination`. A proof rests on all of it but `guide`."""
