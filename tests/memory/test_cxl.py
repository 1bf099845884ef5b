from math import ceil
from pathlib import Path

import pytest

from cent_programs import run


def posts(senders, slots, receiver=0):
    sends = "".join(f"#! device {each}\n" + f"SEND_CXL {receiver} 0 1\n" * slots for each in senders)
    return f"{sends}#! device {receiver}\n" + "RECV_CXL\n" * slots * len(senders)


@pytest.mark.parametrize(("devices", "slots"), [(2, 1), (8, 256), (20, 1000), (32, 7)])
def test_a_lone_transfer_takes_the_published_formula(tmp_path, devices, slots):
    seconds = 180e-9 + ceil(16 * slots / 96) * 256 / (144 // devices * 4 * 2**30)

    # Then a cycle for each receive, and two to end.
    assert run(tmp_path, posts([1], slots), devices=devices)["cycles"] == ceil(seconds * 2e9) + slots + 2


def test_two_senders_share_the_receivers_link(tmp_path):
    alone, together = (run(tmp_path, posts(senders, 600))["units"] for senders in ([1], [1, 2]))
    apart = run(tmp_path, posts([1], 600) + posts([2], 600, receiver=3))["units"]

    for sender in ("CXL1", "CXL2"):
        assert together[sender]["busy"] - 360 == pytest.approx(2 * (alone["CXL1"]["busy"] - 360), rel=0.01)
        assert apart[sender]["busy"] == pytest.approx(alone["CXL1"]["busy"], abs=2)


def test_a_receive_without_a_post_is_a_deadlock(cli):
    Path("a.cent").write_text(posts([1], 1) + "RECV_CXL\n")

    status, out, _ = cli("check", "cent", "a.cent")

    assert (status, out) == (1, "a.cent: deadlock\na.cent:5: RECV_CXL on device 0 is never sent a post.\n")
