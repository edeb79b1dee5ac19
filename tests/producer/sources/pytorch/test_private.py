"""PyTorch's private API is used in one module, and a torch that lacks it stops nothing."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import monitor.producer

PROGRAM = """
import sys, torch, monitor

{damage}
model, x = torch.nn.TransformerEncoderLayer(16, 2), torch.randn(5, 1, 16)
with monitor.attach(model) as handle:
    handle.log(loss=model(x).sum())
    print(handle.name)
with monitor.Publisher(name="maps") as publisher:
    publisher.publish(torch.eye(4))
    print(publisher.name)
"""


@pytest.mark.parametrize(
    ("damage", "name"),
    [
        ("del torch._C._dispatch_keyset_full_after", "_dispatch_keyset_full_after"),
        ("del torch._C._dynamo.eval_frame.set_eval_frame", "set_eval_frame"),
    ],
)
def test_a_missing_name_is_one_warning_and_the_program_runs_on(damage, name):
    command = [sys.executable, "-c", PROGRAM.format(damage=damage)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout.split()) == (0, ["None", "maps"]), done.stderr
    assert done.stderr.count("CaptureWarning") == 1
    assert name in done.stderr


def private_names(tree):
    """Underscored names that are imported from torch, or read off anything but our own objects."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("torch"):
            yield from (*node.module.split("."), *(alias.name for alias in node.names))
        elif isinstance(node, ast.Import):
            yield from (part for alias in node.names for part in alias.name.split("."))
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("self", "sys"):
            yield node.attr


def test_no_other_module_uses_private_names():
    trees = {
        path: ast.parse(path.read_text())
        for path in Path(monitor.producer.__file__).parent.rglob("*.py")
    }
    found = {
        (path.name, name)
        for path, tree in trees.items()
        for name in private_names(tree)
        if name.startswith("_")
        and not name.endswith("__")
        and name != "_replace"
        and f"self.{name}" not in path.read_text()
        and f"def {name}" not in path.read_text()
    }
    assert {file for file, _ in found} == {"private.py"}, sorted(found)
