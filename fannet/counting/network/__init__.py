"""The compiled counter for networks. `counter.py` drives the kernels in the other modules."""

REORDER_SUMS = True  # so that they run in vector registers; see `fannet.compiled`
