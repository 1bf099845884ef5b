from dataclasses import fields

from archsim.kernel.sequence import in_sequence
from archsim.kernel.timeline import BUSY, Region, Resource, Timeline, Tokens, from_rows

UNIT = Resource("unit", "unit", 1)


def step(name, ticks, layer, status):
    busy = from_rows([(1, ticks, layer)])
    return Timeline(
        ticks=ticks,
        spans={UNIT: {BUSY: busy}},
        counters={"stalls": ticks},
        regions=(Region(name, 0, 2),),
        status=status,
        errors=(f"{name} error",),
        warnings=("same warning",),
        notes=(f"{name} note",),
        engines=({"job": name},),
        critical={"unit": busy},
        energy={"unit": {0: 1.0, layer: 2.0}},
        tokens=Tokens(finished=ticks, requests=1),
        details={name: 1, "rate": ticks},
        headlines=((name, "line"),),
        assumed=(f"{name}.rate",),
        views=((0, f"{name} view"),),
        order=f"{name} order",
    )


def test_joining_timelines_loses_no_field():
    whole = in_sequence([step("a", 10, 1, "ok"), step("b", 5, 2, "fault")])
    found = {field.name: getattr(whole, field.name) for field in fields(Timeline)}

    for table in (found.pop("spans")[UNIT][BUSY], found.pop("critical")["unit"]):
        assert table[["start", "end", "layer"]].tolist() == [(1, 10, 1), (11, 15, 2)]
    assert found == {
        "ticks": 15,
        "counters": {"stalls": 15},
        "regions": (Region("a", 0, 2), Region("b", 10, 12)),
        "status": "fault",
        "errors": ("a error", "b error"),
        "warnings": ("same warning",),
        "notes": ("a note", "b note"),
        "engines": ({"job": "a"}, {"job": "b"}),
        "energy": {"unit": {0: 2.0, 1: 2.0, 2: 2.0}},
        "tokens": Tokens(finished=5, requests=1),
        "details": {"a": 1, "b": 1, "rate": [10, 5]},
        "headlines": (("a", "line"), ("b", "line")),
        "assumed": ("a.rate", "b.rate"),
        "views": ((0, "a view"), (10, "b view")),
        "order": ("a order", "b order"),
    }
