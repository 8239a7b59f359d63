"""The network, a scorer made of affine steps and scalar functions."""
