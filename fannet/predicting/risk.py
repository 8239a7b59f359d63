"""A patient's risk as a function of the scores, and "the risk passes t" as an unsafe set.

With two classes the risk is the positive one's probability. With more it is the predicted class's.
It is nearly always a monotone function of one linear form of the scores, so that passing `t` is a
single constraint. A softmax over three or more classes is the exception; see `softmax.py`.
"""

from dataclasses import dataclass

import numpy as np

from fannet.arrays import Floats, Ints
from fannet.engines.protocol import Unsafe, UnsafeSets
from fannet.model.decision import compares_logits, squash
from fannet.model.model import Model


@dataclass(frozen=True, eq=False)
class Risk:
    """The risk of a row whose class is `c` is `link(forms[c] @ logits)`.

    offset [classes]: the scores, less this, are the logits.
    link: "logistic", "identity", or "softmax", for which `forms` plays no part.
    probability: False if the model gives only a raw score.
    """

    forms: Floats
    offset: Floats
    link: str
    probability: bool

    @staticmethod
    def of(model: Model, positive: int = 1) -> "Risk | None":
        """None if the model shows no score for the class in question."""
        count = len(model.classes)
        offset = np.zeros(count) + model.scorer.decision_offset
        own, other = np.eye(2)[[positive] * 2], np.eye(2)[[1 - positive] * 2]
        for readout in sorted(model.readouts, key=lambda readout: not readout.probabilities):
            whole = len(readout.positions) == count
            logits = whole and not readout.probabilities and compares_logits(model.rule)
            if readout.form in ("softmax", "log_softmax") or logits:
                if count == 2:
                    return Risk(own - other, offset, "logistic", True)
                return Risk(np.eye(count), offset, "softmax", True)
            link = "logistic" if readout.form == "sigmoid" else "identity"
            if count == 2 and positive in readout.positions:
                return Risk(own, offset, link, readout.probabilities)
            if count == 2 and link == "identity" and readout.probabilities:
                return Risk(-other, offset + other[0], link, True)  # 1 less the other's
            if count == 2:
                return Risk(-other, offset, link, readout.probabilities)
            if whole:
                return Risk(np.eye(count), offset, link, readout.probabilities)
        return None

    def at(self, scores: Floats, classes: Ints) -> Floats:
        """The risk [rows] for `scores` [rows, classes]."""
        logits = scores - self.offset
        if self.link == "softmax":
            return squash("softmax", logits)[np.arange(len(classes)), classes]
        form = (self.forms[classes] * logits).sum(axis=1)
        return squash("sigmoid", form) if self.link == "logistic" else form

    def passing(self, classes: Ints, signs: Floats, risks: Floats) -> UnsafeSets:
        """Where `sign * risk` is at least `sign * risks`, for a link other than the softmax."""
        matrix = -signs[:, np.newaxis] * self.forms[classes]
        form = np.log(risks / (1 - risks)) if self.link == "logistic" else risks
        each = np.arange(len(classes) + 1)
        clauses = Unsafe(matrix, matrix @ self.offset - signs * form, each)
        return UnsafeSets(clauses, each[:-1], each[1:])
