"""The code that a proof about trees rests on."""
