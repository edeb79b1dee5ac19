import pytest

from monitor.checkpoints.job import find_checkpoints, read_text
from monitor.errors import InputError


def test_checkpoints_come_in_the_order_of_their_steps(tmp_path):
    for name in "checkpoint-1000", "checkpoint-200", "best":
        (tmp_path / name).mkdir()
    (tmp_path / "best/trainer_state.json").write_text('{"global_step": 600, "loss": NaN}')
    found = find_checkpoints([*map(str, sorted(tmp_path.iterdir())), "org/model@step0"])
    assert [(each.run, each.step) for each in found] == [
        ("model@step0", 0),
        ("checkpoint-200", 200),
        ("best", 600),
        ("checkpoint-1000", 1000),
    ]
    assert (found[0].model, found[0].revision) == ("org/model", "step0")


def test_models_without_steps_keep_their_order_and_each_gets_its_own_name():
    found = find_checkpoints(["b/final", "a/final", "org/gpt2", "org/gpt2", "org/step-3b"])
    assert [each.run for each in found] == ["b/final", "a/final", "gpt2", "gpt2-2", "step-3b"]
    assert {each.step for each in found} == {None}


def test_a_text_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "text").write_bytes("café\r\nau lait\r\n".encode("utf-8-sig"))
    assert read_text(tmp_path / "text") == "café\nau lait"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b" \n", "is empty"),
        ("café".encode("cp1252"), "not UTF-8"),
        ("text".encode("utf-16"), "not UTF-8"),
        ("text".encode("utf-16-le"), "not UTF-8"),
    ],
)
def test_a_file_that_is_no_utf8_text_is_refused(tmp_path, data, cause):
    (tmp_path / "text").write_bytes(data)
    with pytest.raises(InputError, match=cause):
        read_text(tmp_path / "text")
