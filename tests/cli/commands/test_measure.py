import pytest
import torch
from click.testing import CliRunner
from transformers import BertConfig, BertModel, ByT5Tokenizer, GPT2Config, GPT2LMHeadModel

import monitor
from monitor.checkpoints.job import find_checkpoints
from monitor.checkpoints.reading import prepare
from monitor.cli import main
from monitor.errors import InputError
from tests.support import cli, json_lines, prose


def test_checkpoints_are_recorded_with_their_steps_and_diff_finds_the_broken_head(tmp_path):
    torch.manual_seed(0)
    ends = {"bos_token_id": 1, "eos_token_id": 1}
    config = GPT2Config(
        n_layer=2,
        n_head=2,
        n_embd=16,
        vocab_size=384,
        n_positions=51,
        initializer_range=0.2,
        **ends,
    )
    model = GPT2LMHeadModel(config).requires_grad_(False).eval()
    model.save_pretrained(tmp_path / "checkpoint-50")
    ByT5Tokenizer().save_pretrained(tmp_path)
    pieces = [
        ByT5Tokenizer()(prose()[at : at + 50], return_tensors="pt").input_ids for at in (0, 50)
    ]
    loss = sum(model(ids, labels=ids).loss.item() for ids in pieces) / 2
    model.transformer.h[1].attn.c_attn.weight[:, 8:16] *= 8
    model.save_pretrained(tmp_path / "checkpoint-100")
    shape = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    BertModel(BertConfig(vocab_size=384, intermediate_size=8, **shape)).save_pretrained(
        tmp_path / "step-200"
    )
    (tmp_path / "text").write_text(prose())

    models = sorted(tmp_path.glob("*-*0"))
    flags = "--text", "text", "--record", "out.mcap", "--tokens", 100, "--window", 16, "--json"
    good, bad, encoder = json_lines(cli("measure", *models, *flags, cwd=tmp_path).stdout)
    assert [(row["step"], row["readings"]) for row in (good, bad, encoder)] == [
        (50, 102),
        (100, 102),
        (200, 7),
    ]
    assert good["surprisal"] == pytest.approx(loss, abs=1e-3)

    readings = [each for each in monitor.open(tmp_path / "out.mcap").readings() if each.step == 50]
    full = [each.phi for each in readings if not each.warming]
    assert (len({each.request for each in readings}), len(full)) == (2, 2 * (51 - 15))
    assert good["phi"] == pytest.approx(sum(full) / len(full))
    result = CliRunner().invoke(main, ["diff", str(tmp_path / "out.mcap"), "--json"])
    assert result.exit_code == 1
    assert [(each["layer"], each["head"]) for each in json_lines(result.stdout)] == [(1, 1)]


def test_a_model_without_a_tokenizer_is_refused_before_its_weights_load(tmp_path):
    GPT2Config().save_pretrained(tmp_path / "model")
    [checkpoint] = find_checkpoints([str(tmp_path / "model")])
    with pytest.raises(InputError, match="name one with --tokenizer"):
        prepare(checkpoint, None)


def test_the_text_is_never_recorded_over(tmp_path):
    (text := tmp_path / "text").write_text("some words")
    arguments = ["measure", "any", "--text", str(text), "--record", str(text), "--force"]
    assert "is the text" in CliRunner().invoke(main, arguments).stderr
    assert text.read_text() == "some words"
