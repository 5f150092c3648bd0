import sys

import click
import pytest
from samples import SMALL_CFG, process, without, write

from bindweed_cli.commands import doctor
from bindweed_cli.commands.main import COMMANDS, main


@pytest.mark.parametrize("name", COMMANDS)
def test_every_help_has_an_example(bindweed, name):
    command = main.get_command(None, name)
    for path in [[name], *([name, sub] for sub in (command.commands if isinstance(command, click.Group) else ()))]:
        assert f"  bindweed {' '.join(path)}" in bindweed(*path, "--help").stdout.partition("Example")[2]


@pytest.mark.parametrize(
    "call",
    [
        "frobnicate",
        "detect",
        "map --gt a",
        "cfg --size 100",
        "cfg --anchors 1,2,3",
        "detect a --thresh nan",
        "anchors a --class-map b",
        "export beet -o a.txt",
    ],
)
def test_a_wrong_call_exits_with_2(bindweed, call):
    assert "Error:" in bindweed(*call.split(), status=2).stderr


def test_help_imports_no_library():
    assert "detect" in process("--help", before=without("numpy", "cv2", "onnxruntime")).stdout


@pytest.mark.slow
def test_models_export_and_run_without_torch_and_training_names_its_extra(scenes):
    assert process("export", "beet", "-o", "a.onnx", before=without("torch")).returncode == 0
    assert (
        process(
            "detect", scenes, "--model", "a.onnx", before=without("torch", "onnx", "matplotlib", "sklearn")
        ).returncode
        == 0
    )
    result = process("train", scenes, "--out", "run", before=without("torch"))
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "pip install '.[train]'" in result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
@pytest.mark.parametrize(
    ("command", "name", "content", "message"),
    [
        ("info", "a.cfg", SMALL_CFG.replace("filters=8", "filters=1000000000"), "limit"),
        ("info", "a.cfg", SMALL_CFG + "[route]\nlayers=0\n" * 50_000, "limit"),
        (
            "anchors",
            "a.xml",
            '<!DOCTYPE annotation [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><annotation>&b;</annotation>',
            "entities",
        ),
        (
            "anchors",
            "a.yaml",
            "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)) + "train: *a60\n",
            "not where",
        ),
        ("anchors", "a.json", '{"info": ' + "[" * 5_000_000, "nested"),
        ("detect", "a.ppm", "P6 60000 60000 255 ", "limit"),
    ],
    ids=lambda value: value[:12],
)
@pytest.mark.slow
def test_input_past_a_limit_is_refused_in_little_memory(command, name, content, message):
    result = process(
        command,
        write(name, content),
        before="import resource; resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))",
    )
    assert (result.returncode, result.stderr.count("\n")) == (1, 1), result.stderr
    assert message in result.stderr


@pytest.mark.slow
def test_doctor_runs_the_model_and_names_conflicts(bindweed, monkeypatch):
    assert bindweed.json("doctor")["devices"]["cpu"]["works"]
    monkeypatch.setattr(doctor, "_is_installed", lambda package: package in ("onnxruntime", "onnxruntime-gpu"))
    assert (
        "pip uninstall -y onnxruntime-gpu onnxruntime, then: pip install onnxruntime-gpu"
        in bindweed("doctor", status=1).stdout
    )


@pytest.mark.slow
def test_doctor_names_a_missing_part_as_a_problem_and_a_missing_extra_as_none():
    result = process("doctor", before=without("flask", "serial", "bindweed_cli.compat.validation"))
    assert result.returncode == 1
    assert "These extras are not installed: label, robot." in result.stdout
    assert [line for line in result.stdout.splitlines() if "Problem" in line and "compat.validation" not in line] == []
    assert "compat.validation" in result.stdout
