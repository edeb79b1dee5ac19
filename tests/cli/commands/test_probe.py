import json

import pytest
import torch
import transformers
from click.testing import CliRunner

from monitor.cli import main
from monitor.measures.layers.feedforward import MEASURES
from tests.support import cli

SMALL = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2}
QUICK = ["--blocks", "2", "--samples", "10000"]


def save(folder, kind="gpt2", change=lambda model: None, **options):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SMALL | options)
    model = transformers.AutoModel.from_config(config).requires_grad_(False)
    change(model)
    model.save_pretrained(folder)
    return folder


def probe(*arguments, status=0):
    result = CliRunner().invoke(main, ["probe", *map(str, arguments), *QUICK])
    assert result.exit_code == status, result.output
    return result


def rows_of(*arguments):
    rows = json.loads(probe(*arguments, "--json").stdout)["rows"]
    return {(row["layer"], row["name"]): row for row in rows}


def perturbation(*arguments):
    return rows_of(*arguments)[None, "perturbational_complexity"]


def test_prints_a_table_of_a_saved_model(tmp_path):
    done = cli("probe", save(tmp_path, vocab_size=99, initializer_range=0.2), *QUICK)
    lines = done.stdout.splitlines()
    assert lines[0].split() == ["layer", "EI", "EI_parts", "Φ_ff", "sensitivity", "degeneracy"]
    assert [line.split()[0] for line in lines[1:13:4]] == [f"h.{i}.attn.c_attn" for i in range(3)]
    assert "  b  gelu, 2 random 4×4 blocks" in lines
    assert lines[-2].startswith("Perturbational complexity: 0.")
    assert "random tokens" in lines[-1]


def test_json_follows_the_weights_of_the_chosen_layers(tmp_path):
    save(tmp_path, change=lambda model: model.h[1].mlp.c_proj.weight.zero_(), vocab_size=99)
    rows = rows_of(tmp_path, "--layers", "*.mlp.c_proj", "--weights-only")
    assert set(rows) == {(f"h.{i}.mlp.c_proj", name) for i in range(3) for name in MEASURES}
    assert rows["h.1.mlp.c_proj", "ei"]["value"] == pytest.approx(0, abs=1e-9)
    assert rows["h.2.mlp.c_proj", "ei"]["value"] > 1


def test_a_model_that_ignores_its_input_has_no_perturbational_complexity(tmp_path):
    def deafen(model):
        model.embeddings.LayerNorm.weight.zero_()

    options = {"vocab_size": 99, "initializer_range": 0.2, "intermediate_size": 32}
    assert perturbation(save(tmp_path / "deaf", "bert", deafen, **options))["value"] == 0
    assert perturbation(save(tmp_path / "hearing", "bert", **options))["value"] > 0.1


def test_reads_the_prompt_with_the_models_tokenizer(tmp_path):
    save(tmp_path, "t5", vocab_size=400, d_ff=32)
    assert "has no tokenizer" in probe(tmp_path, "--prompt", "hello", status=1).output
    transformers.ByT5Tokenizer().save_pretrained(tmp_path)
    assert "3 layers × 21 tokens" in perturbation(tmp_path, "--prompt", "x" * 20)["note"]
    assert perturbation(tmp_path, "--prompt", "x")["note"].startswith("too short")
    assert "must be 1 to 256" in probe(tmp_path, "--prompt", "x" * 300, status=1).output


def test_an_image_model_is_pushed_on_a_patch(tmp_path):
    save(tmp_path, "vit", image_size=32, patch_size=8, intermediate_size=32)
    assert "an image of noise" in perturbation(tmp_path)["note"]


def test_layers_that_the_checkpoint_lacks_are_null_and_not_random(tmp_path):
    save(tmp_path, change=lambda model: model.h.pop(2), vocab_size=99)
    rows = rows_of(tmp_path)
    lacking, whole = rows["h.2.mlp.c_fc", "ei"], rows[None, "perturbational_complexity"]
    assert (lacking["value"], lacking["note"]) == (None, "not in the checkpoint")
    assert (whole["value"], "lacks some" in whole["note"]) == (None, True)


def test_what_is_no_model_gets_a_message(tmp_path):
    assert "is not a folder" in probe(tmp_path / "absent", status=1).output
    assert "cannot load the model" in probe(tmp_path, status=1).output
    weights = save(tmp_path, vocab_size=99) / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:999])
    assert "cannot load the model" in probe(tmp_path, status=1).output
