import signal
import sys

import pytest
from click.testing import CliRunner
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

from monitor.cli import main
from tests.cli.launching import Command
from tests.support import cli, json_lines, wait_for


def test_the_demo_learns_and_climbs_through_all_four_levels():
    output = cli("demo", "--lossless", "--steps", 320, "--detail").stdout
    readings = json_lines(output, "reading")
    assert [(r["cycle"], r["step"]) for r in readings] == [(step, step) for step in range(320)]
    assert list(dict.fromkeys(r["level"] for r in readings)) == [
        "MINIMAL",
        "MODERATE",
        "FULL",
        "META_AWARE",
    ]
    assert "".join(readings[0]["detail"]["tokens"]).isalpha()
    assert readings[0]["scalars"]["loss"] > 3.5
    assert readings[-1]["scalars"]["loss"] < 2


def test_the_monitor_finds_the_head_that_the_demo_breaks(tmp_path):
    log = tmp_path / "alerts"
    done = cli("demo", "--fault", "--lossless", "--steps", 120, "--on-event", f"cat >> {log}")
    assert "step   60  broke L1.H2" in done.stderr
    assert [mark["cycle"] for mark in json_lines(done.stdout, "mark")] == [60]
    [found] = [each for each in json_lines(log.read_text()) if each["kind"] == "logit_growth"]
    assert (found["layer"], found["heads"][0]["head"]) == (1, 2)
    assert 60 < found["step"] < 120


def test_a_model_generates_token_by_token_past_a_full_window(tmp_path):
    words = Tokenizer(models.WordLevel({word: i for i, word in enumerate("?abcdefg")}, "?"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=words, eos_token="?").save_pretrained(tmp_path)
    config = GPT2Config(
        n_layer=2, n_head=2, n_embd=8, vocab_size=8, n_positions=80, bos_token_id=0, eos_token_id=0
    )
    GPT2LMHeadModel(config).save_pretrained(tmp_path)
    done = cli("demo", "--model", tmp_path, "--prompt", "a b c", "--detail", "--lossless")
    readings = json_lines(done.stdout, "reading")
    assert [r["tokens"] for r in readings] == [min(size, 64) for size in range(3, 80)]
    assert [r["warming"] for r in readings] == [size < 64 for size in range(3, 80)]
    assert [token.strip() for token in readings[0]["detail"]["tokens"]] == ["a", "b", "c"]
    assert "100%|" in done.stderr


def test_a_model_that_cannot_be_loaded_is_an_error_without_a_traceback(tmp_path):
    done = cli("demo", "--model", tmp_path, status=1)
    assert f"Error: cannot load the model {tmp_path}" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--prompt", "text"], "--prompt needs --model"),
        (["--model", "any", "--prompt", " "], "the prompt is empty"),
        (["--model", "any", "--prompt", "caf\udce9"], "not text"),
        (["--model", "any"], "pip install '.[hf]'"),
        (["--model", "any", "--fault"], "leave out --model"),
        (["--steps", "0"], "--steps"),
    ],
)
def test_bad_arguments_are_refused_at_once(monkeypatch, arguments, cause):
    monkeypatch.setitem(sys.modules, "transformers", None)
    result = CliRunner().invoke(main, ["demo", *arguments])
    assert result.exit_code != 0
    assert cause in result.stderr


def test_a_refused_recording_leaves_no_child(tmp_path):
    (tmp_path / "run.mcap").touch()
    with Command("demo", "--steps", 10**6, "--record", tmp_path / "run.mcap") as command:
        command.child("monitor.demo")
        assert command.wait() == 1
        assert "--force" in command.text
        assert not command.descendants()


@pytest.mark.parametrize(
    ("end", "status"),
    [
        (lambda process: process.kill(), -signal.SIGKILL),
        (lambda process: process.send_signal(signal.SIGINT), -signal.SIGINT),
        (lambda process: process.stdout.close(), 0),
    ],
    ids=["killed", "interrupted", "pipe closed"],
)
def test_the_child_never_outlives_the_command(end, status):
    with Command("demo", "--steps", 10**6) as command:
        command.child("monitor.demo")
        assert command.process.stdout.readline()
        end(command.process)
        assert command.wait() == status
        wait_for(lambda: not command.descendants())
        assert "Traceback" not in command.text
