"""The built-in models as Graphs."""

from archsim.workloads.builtin import builtin
from archsim.workloads.expanding import expanded
from archsim_compiler import calibration, quantiser


def built(name, **params):
    section, build = builtin(name)
    return expanded(build(section(**params)))


def quantised(name, **params):
    graph = built(name, **params)
    return quantiser.quantise(graph, lambda: calibration.observe(graph, [calibration.seeded_sample(graph)]))


def cosine(one, other):
    one, other = (each.astype(float).ravel() for each in (one, other))
    return one @ other / ((one @ one) * (other @ other)) ** 0.5
