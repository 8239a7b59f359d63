"""The checker for networks. Every comparison in it is written so that a NaN fails."""
