"""Properties and queries in the formats of other verifiers."""
