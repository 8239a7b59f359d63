"""Tree ensembles: the `Forest` scorer, and the trees as a model stores them."""
