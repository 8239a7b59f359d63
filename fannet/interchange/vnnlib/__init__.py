"""Properties in VNN-LIB 1.0, the format of the VNN-COMP competition."""
