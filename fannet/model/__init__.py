"""A user's model: its columns, its scorer, its decision rule, and its replay."""
