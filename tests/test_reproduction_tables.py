from benchmarks.reproduction import page_tables

HEADERS = ["Method", "Paper's B_R", "b_r_replay", "Accuracy %"]


def test_the_two_protocols_are_joined_by_method():
    given, paper, clean = (
        ["given", "0.2", "0.3", "94"],
        ["RUS", "0.1", "0.4", "97"],
        ["RUS", "0.1", "0.5*", "84"],
    )
    record = {
        "experiment": "leukemia",
        "tables": {
            "leukemia_paper": {"headers": HEADERS, "rows": [given, paper]},
            "leukemia_clean": {"headers": HEADERS, "rows": [clean]},
        },
        "claims": [
            {"statement": "It helps.", "holds": None, "protocol": "paper"},
            {"statement": "It helps.", "holds": False, "protocol": "clean"},
        ],
    }
    found = {name: table.fillna("").to_numpy().tolist() for name, table in page_tables(record)}
    assert found == {
        "leukemia": [[*given, "", ""], [*paper, r"0.5\*", "84"]],
        "leukemia claims": [["It helps.", "Not settled", "Does not hold"]],
    }
