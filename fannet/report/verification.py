"""The answer about a VNN-LIB property, in VNN-COMP's format and as JSON."""

from fannet.interchange.verifying import Verification
from fannet.interchange.vnnlib.writing import witness_text
from fannet.report.records import FORMATS
from fannet.reported import Record, as_record, as_text


@as_text.register(Verification)
def verification_text(result: Verification) -> str:
    if result.answer != "sat":
        return result.answer
    return f"sat\n{witness_text(result.inputs, result.outputs)}"


@as_record.register(Verification)
def verification_record(result: Verification) -> Record:
    witness = {"inputs": list(map(float, result.inputs)), "outputs": list(result.outputs)}
    return {
        "format": FORMATS["verify"],
        "answer": result.answer,
        "arithmetic": "real",
        "witness": witness if result.answer == "sat" else None,
        "reason": result.reason,
    }
