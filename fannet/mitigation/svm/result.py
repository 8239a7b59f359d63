"""A trained robust fair SVM, and what to change if it is of no use."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fannet.auditing.grouping import Grouping
from fannet.data.labelled import Labelled
from fannet.mitigation.svm.figures import Bounds, L2Figures
from fannet.mitigation.svm.options import SvmOptions
from fannet.mitigation.svm.selection import Setting
from fannet.reported import Reported

if TYPE_CHECKING:
    import onnx


def corner_name(setting: Setting) -> str:
    names = (("plain", "fair"), ("robust", "robust and fair"))
    return names[setting.radius > 0][setting.epsilon < math.inf]


class Corner(NamedTuple):
    """A setting, and its cross-validated figures."""

    setting: Setting
    held_out: L2Figures


def advice(
    corners: Sequence[Corner], useful: Sequence[Corner], options: SvmOptions, plain_too: str
) -> str:
    """What to change when the last of `corners` is of no use, and only the `useful` ones are.

    `plain_too` is the sentence that says so of the plain SVM as well.
    """
    last, changes = corners[-1].setting, []
    if not options.balanced:
        changes.append("leave out --class-weight none")
    if options.norm is not None and corners[0] not in useful:
        changes.append("leave out --norm")
    if last.radius > 0 and any(corner.setting.radius == 0 for corner in useful):
        changes.append("lower --radius")
    if last.epsilon < math.inf and any(corner.setting.epsilon == math.inf for corner in useful):
        changes.append(f"raise --epsilon above {last.epsilon:g}")
    sentences = [plain_too] if len(corners) > 1 and corners[0] not in useful else []
    if changes:
        sentences.append(f"You could {', or '.join(changes)}.")
    else:
        sentences.append("It needs more rows, or inputs that say more about the class.")
    return " ".join(sentences)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SvmResult(Reported):
    """`model` has the setting of the last of `corners`, and `training` are its figures.

    constraint_value: the least ε that the model meets; None without two groups.
    """

    report_module = "svm"

    model: "onnx.ModelProto"
    options: SvmOptions
    rows: Labelled
    grouping: Grouping
    positive: str
    corners: tuple[Corner, ...]
    training: L2Figures
    constraint_value: float | None
    bounds: Bounds

    @property
    def constant_error(self) -> float:
        """The error of always giving the larger class."""
        return float(np.bincount(self.rows.labels).min() / len(self.rows.labels))

    @property
    def negative(self) -> str:
        return next(name for name in self.rows.classes if name != self.positive)

    @property
    def warnings(self) -> list[str]:
        held_out = self.corners[-1].held_out
        if held_out.beats_guessing:
            return []
        useful = [corner for corner in self.corners if corner.held_out.beats_guessing]
        return [
            "On held-out rows the model is not clearly better than a constant one: its two robust "
            f"recalls average {1 - held_out.balanced_robust_error:.1%}, against 50%. "
            + advice(self.corners, useful, self.options, "Nor is the plain SVM.")
        ]

    def __repr__(self) -> str:
        return f"SvmResult({self.corners[-1].setting}, held_out={self.corners[-1].held_out})"
