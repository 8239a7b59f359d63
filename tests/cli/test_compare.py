import json

import onnx

from tests.comparing.test_compare import MODELS, TABLE


def test_each_model_takes_its_own_options_and_the_gate_sets_the_status(fannet, tmp_path):
    model, table = tmp_path / "model.onnx", tmp_path / "test.csv"
    onnx.save(MODELS["old"], model)
    TABLE.to_csv(table, index=False)
    given = ("compare", model, model, table, "--at", "5", "--require-lost", "0")
    assert fannet(*given).status == 0
    run = fannet(*given, "--threshold", "-", "--threshold", "0.95", "--json")
    record = json.loads(run.out)
    assert (run.status, record["pairs"][0]["lost"], record["gate"]["passed"]) == (1, 1, False)
    assert fannet("compare", model, table, "--at", "5").status == 2
