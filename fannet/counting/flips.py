"""The package's names, under their earlier path."""

from fannet.counting import *  # noqa: F403
