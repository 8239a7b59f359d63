"""NuSMV on a fixed-point model of a network or a tree ensemble."""
