"""Prove how much measurement noise a classifier tolerates, and who breaks first."""

import os
import time
from importlib import import_module
from typing import Any

__version__ = "0.4.0"

IMPORTED_AT = time.time()  # code is not cached for a source file that is newer than this

# Unless this is set, importing onnxruntime stores a device id and starts reporting to Microsoft.
# It is set here so that it precedes every import that fannet causes, in any process or worker.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# Public names load on first use, so that `fannet --help` imports no numerical library.
_HOMES = {
    "AuditResult": "fannet.auditing.report.audit",
    "FairRobustSVC": "fannet.mitigation.svm.estimator",
    "FannetError": "fannet.errors",
    "Formula": "fannet.model.formula.syntax",
    "InputError": "fannet.errors",
    "Options": "fannet.study.options",
    "Predictor": "fannet.predicting.predictor",
    "RefutedProofError": "fannet.errors",
    "ToleranceResult": "fannet.certifying.result",
    "UnbiasedNets": "fannet.mitigation.unbiasednets.sampler",
    "audit": "fannet.auditing.run",
    "certify": "fannet.certifying.tolerance",
    "check": "fannet.checking",
    "compare": "fannet.comparing.run",
    "diversify": "fannet.mitigation.unbiasednets.run",
    "export": "fannet.interchange.exporting",
    "predict": "fannet.predicting.predictor",
    "prove": "fannet.proving.run",
    "rebalance": "fannet.mitigation.rebalancing.run",
    "specify": "fannet.specifying.run",
    "to_onnx": "fannet.study.saving",
    "train": "fannet.mitigation.training.run",
    "verify": "fannet.interchange.verifying",
    "write_report": "fannet.auditing.report.folder",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fannet' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *_HOMES])
