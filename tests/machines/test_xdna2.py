from pathlib import Path

import pytest

import archsim


def run(model, **params):
    return archsim.run("xdna2", model, params=params).to_dict()


# From an independent prototype of the same mechanism.
@pytest.mark.parametrize(
    ("params", "ops", "milliseconds"),
    [
        ({}, 612, 47.96),
        ({"transposes": "coalesced"}, 336, 39.2),
        ({"transposes": "none"}, 324, 37.0),
        ({"epilogue": True}, 528, 43.2),
        ({"dataflow": True}, 612, 14.3),
        ({"weight_bits": 8}, 684, 52.6),
        ({"weight_bits": 4}, 684, 51.6),
        ({"weight_bits": 8, "dataflow": True}, 684, 12.2),
        ({"batch": 16}, 612, 197.7),
        ({"window": 256}, 612, 41.6),
        ({"speculate": 4}, 612, 48.7),
    ],
)
def test_levers_of_the_decoder(params, ops, milliseconds):
    result = run("whisper_decode", **params)

    assert result["details"]["ops"] == ops
    assert 1000 * result["device_seconds"] == pytest.approx(milliseconds, rel=0.02)
    assert result["estimate_rests_on"]


def test_levers_of_the_head_and_of_speculation():
    plain, pruned, moved = (run("whisper_decode", **each) for each in ({}, {"vocabulary": 5000}, {"head": "device"}))
    drafted = run("whisper_decode", speculate=3, acceptance=0.5, draft_us=100)

    assert pruned["breakdown"]["host"] == pytest.approx(4.65e-3 * 5000 / 51_865 + 20e-6)
    assert (moved["details"]["dispatches"], moved["details"]["reloads"]) == (2, 0)
    assert moved["details"]["weight_bytes"] - plain["details"]["weight_bytes"] == 2 * 52_224 * 832
    assert drafted["tokens_per_second"] * drafted["seconds"] == pytest.approx(1 + 0.5 + 0.25)
    assert drafted["breakdown"]["host"] == pytest.approx(3 * 4.65e-3 + 220e-6)


def test_reloads_are_most_of_the_encoder_until_the_image_is_resident():
    plain, resident = run("conformer"), run("conformer", resident=True)

    assert plain["breakdown"]["reload"] > plain["seconds"] / 2
    assert plain["dram_read_bytes"] + plain["dram_write_bytes"] == pytest.approx(3103e6, rel=1e-3)
    assert (resident["details"]["dispatches"], resident["details"]["reloads"]) == (240, 0)
    assert not plain["estimate_rests_on"]


@pytest.mark.parametrize(
    ("model", "params", "words"),
    [
        ("conformer", {"tile": "64x64x128"}, "L1 wall.* 81,920 bytes, and 65,536"),
        ("conformer", {"chain": "feed_forward", "chain_rows": 86}, "MemTile wall.* 528,384 bytes, and 524,288.* 85"),
        ("whisper_decode", {"resident_weights": True, "weight_bits": 4}, "weights wall.* 49,545,216.* 6,291,456"),
        ("conformer", {"chain": "feed_forward", "chain_via": "tile"}, "input DMAs wall.* 3 input streams, and 2"),
        ("conformer", {"chain": "attention", "chain_via": "cascade"}, "input DMAs wall.* softmax"),
    ],
)
def test_walls_give_their_name_and_both_amounts(model, params, words):
    with pytest.raises(archsim.CompileError, match=words):
        run(model, **params)


def test_designs_within_the_walls_run():
    small = {"width": 96, "hidden": 384, "layers": 2}

    assert run("conformer", blocks=1, tile="64x32x128")["estimate_rests_on"] == ["fabric.wide_from"]
    assert run("conformer", blocks=1, chain="feed_forward", chain_rows=85)["details"]["dispatches"] == 7
    assert run("conformer", blocks=1, chain="feed_forward", chain_via="cascade")["details"]["dispatches"] == 7
    assert run("conformer", blocks=1, chain="attention")["details"]["ops"] == 11
    assert run("whisper_decode", resident_weights=True, **small)["details"]["weight_bytes"] == 0


@pytest.mark.parametrize(
    ("model", "weights"),
    [("vit_tiny", None), ("bert_base", None), ("smollm2_135m", 30 * 576 * (2 * 576 + 2 * 192 + 3 * 1536))],
)
def test_other_transformers_run(model, weights):
    result = run(model)

    assert sum(result["breakdown"].values()) == pytest.approx(result["seconds"])
    assert result["details"]["weight_bytes"] == 2 * weights if weights else result["details"]["reloads"] > 0


def test_a_saved_list_times_like_its_model(tmp_path):
    archsim.compile("xdna2", "whisper_decode", params={"layers": 2, "weight_bits": 8}).save(tmp_path / "a.yaml")

    saved, direct = run(tmp_path / "a.yaml"), run("whisper_decode", layers=2, weight_bits=8)
    assert [saved[key] for key in ("cycles", "tokens_per_second")] == [direct["cycles"], direct["tokens_per_second"]]


def test_a_mistake_in_a_list_gives_its_line(cli):
    Path("a.yaml").write_text("dispatches:\n  - image: a\n    ops:\n      - {kind: gemv, n: 8}\n")

    status, _, err = cli("run", "xdna2", "a.yaml")

    assert (status, err) == (2, "a.yaml:4: dispatches.0.ops.0: an op of kind gemv needs k.\n")
