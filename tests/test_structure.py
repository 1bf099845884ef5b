"""Rules about the source that neither mypy nor import-linter can state."""

import ast

import pytest

from reference import ROOT

SOURCES = [*ROOT.glob("archsim/**/*.py"), *ROOT.glob("compiler/**/*.py")]
MAY_HOLD_ANY = {
    "archsim/reports/records.py: Row",  # the JSON that Result.to_dict, estimate, quantize and fit were released with
    "archsim/kernel/events.py: Process",  # SimPy sends a process the value of whichever event it waited for
    "compiler/archsim_compiler/kea1/lowering/tasks.py: Draft",  # operands by name, which never leave that back end
}


def mentions_any(*parts):
    names = (node for part in parts if part for node in ast.walk(part) if isinstance(node, ast.Name | ast.Attribute))
    return any(ast.unparse(name) in ("Any", "typing.Any") for name in names)


def untyped(body):
    """The public functions, methods, fields and aliases among these statements that hold `Any`."""
    for statement in body:
        match statement:
            case ast.ClassDef(name=name) if not name.startswith("_"):
                yield from (f"{name}.{member}" for member in untyped(statement.body))
                continue
            case ast.FunctionDef(name=name):
                parts = statement.args, statement.returns
            case ast.AnnAssign(target=ast.Name(id=name)):
                parts = (statement.annotation,)
            case ast.Assign(targets=[ast.Name(id=name)]):
                parts = (statement.value,)
            case _:
                continue
        is_private = name.startswith("_") and not name.endswith("__")
        if not is_private and mentions_any(*parts):
            yield name


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("def f(*, x: list[Any]): ...\ndef g() -> typing.Any: ...\ndef _h(x: Any): ...", ["f", "g"]),
        ("class C:\n  x: Any\n  def __init__(self, **y: Any): ...\nRow = dict[str, Any]", ["C.x", "C.__init__", "Row"]),
    ],
)
def test_the_search_for_any_finds_it(source, names):
    assert list(untyped(ast.parse(source).body)) == names


def test_no_public_signature_holds_any():
    texts = {path.relative_to(ROOT).as_posix(): path.read_text() for path in SOURCES}
    trees = {path: ast.parse(text) for path, text in texts.items() if "Any" in text}

    assert {f"{path}: {name}" for path, tree in trees.items() for name in untyped(tree.body)} == MAY_HOLD_ANY
