"""Runs CENT programs and traces that a test writes out. In an override, `__` stands for a dot."""

import archsim


def run(tmp_path, text, suffix=".cent", **overrides):
    (path := tmp_path / f"a{suffix}").write_text(text)
    return archsim.run("cent", path, overrides={key.replace("__", "."): v for key, v in overrides.items()}).to_dict()
