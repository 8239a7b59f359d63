import numpy as np

from fannet.proofs import record
from fannet.proofs.checker import checker_for
from fannet.proofs.protocol import Records
from fannet.regions.box import Box


class ProofError(Exception):
    pass


def check_all(network, regions, labels, proofs, stop=0):
    starts = np.cumsum([0, *map(len, proofs)]) // record.ENTRY_BYTES
    records = Records(*record.unpack(b"".join(proofs)), starts)
    boxes = Box(*(side.astype(float) for side in Box.stack(regions)[:4]), regions[0].whole)
    return checker_for(network).check(boxes, np.array(labels), records, np.array([stop]))


def check_one(network, region, label, pieces):
    """How many claims a record has. Raises `ProofError` if it is no proof."""
    faults, claims = check_all(network, [region], [label], [b"".join(pieces)])
    if faults:
        raise ProofError(faults[0])
    return claims
