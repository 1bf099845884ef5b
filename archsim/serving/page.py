"""The HTML page of a server."""

from collections.abc import Mapping, Sequence

from archsim.reports.page import Part, study_page
from archsim.reports.records import Row
from archsim.reports.text import number, scaled
from archsim.serving import summary
from archsim.serving.figures import Limit
from archsim.serving.summary import seconds

_DEFINITIONS = (
    ("wait for prefill", "From a request's arrival until the machine starts on its prompt."),
    ("time to first token (ttft)", "From its arrival until its prompt has been read."),
    ("time for each token (tpot)", "From its first token to its last, over the tokens after the first."),
    ("gap between tokens", "Between one token and the next. It is long when another's prompt comes between."),
    ("p50, p99", "The time that 50% or 99% do not pass."),
    ("capacity", "The requests a second that the server finishes while its queue is never empty."),
    ("load", "The rate of arrivals over the capacity. From 100% up, the server is overloaded."),
    ("KV cache", "The keys and values that a request keeps in memory for its tokens until it ends."),
)


def page(found: Row, requests: Sequence[Row], limits: Sequence[Limit], pictures: Mapping[str, bytes]) -> bytes:
    has_energy = found["energy_joules"] is not None
    headline = [
        ("first token, p99", seconds(found["ttft_seconds"]["p99"])),
        ("each token, p99", seconds(found["tpot_seconds"]["p99"])),
        ("tokens a second", number(found["tokens_per_second"])),
        ("capacity, requests/s", number(found["capacity_requests_per_second"])),
        ("load", f"{found['load']:.0%}" if found["load"] else ""),
        ("energy for each token", scaled(found["joules_per_token"], "J") if has_energy else ""),
        ("power", scaled(found["watts"], "W") if has_energy else ""),
    ]
    facts = list(summary.facts(found, requests))
    findings = [f"These figures are for {dict(facts)['traffic']}."]
    findings += [f"{text[0].upper()}{text[1:]}." for _, text in summary.verdicts(found, limits)]
    parts = [
        Part("Latency", picture=pictures["latency"], cells=summary.time_cells(found), alignments="<>>>>"),
        Part("The server over time", picture=pictures["timeline"], facts=facts[1:]),
        Part("How far to trust this", facts=list(summary.remarks(found))),
        Part("Definitions", facts=_DEFINITIONS),
    ]
    if "load" in pictures:
        parts.insert(
            0, Part("Latency against load", "", pictures["load"], summary.rate_cells(found, limits), ">>>>>><")
        )
    return study_page(f"{found['workload']} served on {found['machine']}: {found['status']}", headline, findings, parts)
