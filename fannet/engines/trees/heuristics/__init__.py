"""Code that only proposes points, multipliers and splits. A poor proposal costs time alone."""
