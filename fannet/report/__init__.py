"""All wording, JSON and HTML of results. `fannet.reported` says how a result finds its own."""
