"""Proofs about a sum of kernels: an SVM, a quadratic discriminant, or a polynomial."""
