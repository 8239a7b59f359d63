"""Answering for one patient: the label, the proven range of the risk, and what to measure again."""
