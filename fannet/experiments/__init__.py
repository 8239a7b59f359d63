"""The papers' experiments, and the comparison of repairs, on one harness."""
