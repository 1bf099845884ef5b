"""What is released. A later version may add to public.json, but nothing in it may change or go."""

import dataclasses
import inspect
import json
import re
from importlib import import_module

import pytest
import typer

import archsim
from archsim.cli.commands import app
from reference import ROOT

PINNED = ROOT / "tests" / "data" / "public.json"
RELEASED = ROOT / "tests" / "data" / "version1" / "public.json"
"""The first release's own list, which is never edited."""
MADE_BY_ARCHSIM = ("Plan", "Result", "Serving")


def arguments(function):
    """Each with its place if it can be given by position, and with its default."""
    listed = inspect.signature(function).parameters.values()
    return [
        f"{'*' if each.kind is each.KEYWORD_ONLY else at} {each.name}"
        + ("" if each.default is each.empty else f"={each.default!r}")
        for at, each in enumerate(listed)
    ]


def surface():
    found = {}
    for module in map(import_module, ("archsim", "archsim.cent", "archsim.extend")):
        found[module.__name__] = list(module.__all__)
        for name in module.__all__:
            member, key = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isfunction(member) or dataclasses.is_dataclass(member) or hasattr(member, "_fields"):
                found[key] = arguments(member)
            elif name in MADE_BY_ARCHSIM:
                found[key] = [each for each in vars(member) if not each.startswith("_")]
                methods = (each for each in found[key] if inspect.isfunction(getattr(member, each)))
                found |= {f"{key}.{each}": arguments(getattr(member, each)) for each in methods}
    for name, command in typer.main.get_command(app).commands.items():
        found[f"command {name}"] = [
            flag for each in command.params for flag in (*each.opts, *each.secondary_opts) if "-" in flag
        ]
    result = archsim.run("kea1", "gemm")
    found["attributes of a Result"] = [each for each in vars(result) if not each.startswith("_")]
    found["JSON"] = list(result.to_dict())
    found |= {
        f"columns of {name}": list(getattr(result, name)) for name in ("layers", "critical_path", "bus", "occupancy")
    }
    found["JSON of a unit"] = list(result.to_dict()["units"]["MXU"])
    found["JSON of a job"] = list(archsim.run("rk3588", "gemv1").to_dict()["engines"][0])
    for machine, workload in (("kea1_lpddr4", "gemm"), ("xdna2", "gemm"), ("cent", "smollm2_135m")):
        found[f"details on {machine}"] = list(archsim.run(machine, workload).to_dict()["details"])
    found["details of the paper"] = list(
        archsim.run("cent", "llama2_7b", params={"program": "paper"}).to_dict()["details"]
    )
    found["JSON of estimate"] = list(archsim.estimate("kea1", "gemm"))
    found["columns of sweep"] = list(archsim.sweep("xdna2", "gemm", {"m": [1]}, workers=1))
    found["columns of what_if"] = list(archsim.what_if("xdna2", "gemm"))
    found["columns of compare"] = list(archsim.compare("gemm", ["xdna2"]))
    return found


def test_the_public_surface_is_the_pinned_one():
    assert surface() == json.loads(PINNED.read_text())


def test_nothing_of_the_first_release_has_changed_or_gone():
    """An argument's entry holds its place and its default, so a change to either counts as a loss."""
    pinned, released = json.loads(PINNED.read_text()), json.loads(RELEASED.read_text())

    for key, entries in released.items():
        assert [entry for entry in pinned[key] if entry in entries] == entries, key
        added_arguments = [entry for entry in pinned[key] if entry not in entries and re.match(r"(\d+|\*) ", entry)]
        assert all("=" in argument for argument in added_arguments), f"{key} has a new argument with no default"


def test_what_format_version_1_stored_still_opens(tmp_path):
    stored = ROOT / "tests" / "data" / "version1"
    (tmp_path / "sweep.csv").write_bytes((stored / "sweep.csv").read_bytes())
    saved, ran = archsim.load(stored / "result.json"), []

    with pytest.warns(UserWarning, match="another version"):
        rows = archsim.sweep(
            stored / "machine.yaml",
            "gemm",
            {"m": [4, 8]},
            output=tmp_path / "sweep.csv",
            progress=lambda *each: ran.append(each),
        )

    assert (len(rows), ran) == (2, [])
    assert saved.layers["cycles"].sum() == saved.cycles == json.loads((stored / "result.json").read_text())["cycles"]
    assert "gemm on" in saved.summary()
    for machine, workload in (("cent", "a.cent"), ("xdna2", "dispatches.yaml"), ("rk3588", "jobs.yaml")):
        assert archsim.run(stored / f"{machine}.yaml", stored / workload).status == "ok"
    assert archsim.run("kea1", "gemm", overrides={"energy": str(stored / "energy.yaml")}).to_dict()["energy_joules"] > 0
