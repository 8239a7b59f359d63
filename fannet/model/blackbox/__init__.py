"""Models that fannet only runs, and does not read."""
