from pathlib import Path

import pytest

import archsim

HEAD_ROW_SECONDS = 51_865 * 768 / 100e9


def seconds_of(result, layer):
    return next(row["critical_cycles"] for row in result["layers"] if row["name"] == layer) / 1.8e9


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

    assert plain["breakdown"]["host"] - pruned["breakdown"]["host"] == pytest.approx(4.65e-3 * (1 - 5000 / 51_865))
    assert (moved["details"]["dispatches"], moved["details"]["reloads"]) == (2, 0)
    assert moved["details"]["weight_bytes"] - plain["details"]["weight_bytes"] == 2 * 52_224 * 832
    assert drafted["tokens_per_second"] * drafted["seconds"] == pytest.approx(1 + 0.5 + 0.25)
    assert drafted["breakdown"]["host"] - plain["breakdown"]["host"] == pytest.approx(2 * (HEAD_ROW_SECONDS + 100e-6))


def test_the_host_reads_the_head_s_weights_once_for_a_batch():
    one, sixteen = (seconds_of(run("whisper_decode", layers=1, batch=batch), "logits") for batch in (1, 16))

    assert (one, sixteen) == pytest.approx((4.65e-3, 4.65e-3 + 15 * HEAD_ROW_SECONDS), rel=1e-5)


def test_a_prefill_is_a_gemm_for_each_product_and_the_host_does_the_rest():
    result = run("smollm2_135m", prompt=100, batch=2)

    assert result["details"]["dispatches"] == 30 * 7
    assert {"layers.0.self_attn", "layers.29.input_layernorm", "lm_head"} <= set(result["host_ops"])
    scores = 2 * 9 * 100 * 100
    attention = 2 * 64 * scores / 100e9 + 3 * 4 * scores / 17.1e9
    assert seconds_of(result, "layers.0.self_attn") == pytest.approx(attention, rel=1e-4)
    assert result["prefill_tokens_per_second"] == pytest.approx(200 / result["seconds"])


def test_precision_sets_the_bytes_of_weights_scales_values_and_cache():
    sizes = {"layers": 1, "width": 256, "heads": 4, "hidden": 512, "transposes": "none"}
    wide, grouped, narrow = (run("whisper_decode", precision=name, **sizes) for name in ("bf16", "w4a16", "int8"))
    small_cache = run("whisper_decode", kv="int8", **sizes)

    assert grouped["details"]["weight_bytes"] == wide["details"]["weight_bytes"] / 2 * (1 / 2 + 2 / 128)
    for kind in ("gemv", "attend", "norm"):
        assert narrow["details"]["bytes_by_kind"][kind] == wide["details"]["bytes_by_kind"][kind] / 2
    saved = wide["details"]["bytes_by_kind"]["attend"] - small_cache["details"]["bytes_by_kind"]["attend"]
    assert saved == 2 * 256 * (448 + 1536)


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
