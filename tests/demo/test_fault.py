import pytest
import torch
from transformers import AutoConfig, AutoModel

from monitor.demo.generation import prepare_head_fault


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_the_fault_flattens_the_head_that_it_names_and_nothing_before_it(kind):
    torch.manual_seed(0)
    shape = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = AutoConfig.for_model(kind, **shape, vocab_size=9, initializer_range=0.5)
    model = AutoModel.from_config(config, attn_implementation="eager").eval()

    def maps():
        return torch.cat(model(torch.arange(8)[None], output_attentions=True).attentions)

    break_head, before = prepare_head_fault(model, seed=0), maps()
    assert "L1.H2" in break_head()
    after = maps()
    assert (after != before).flatten(2).any(-1).nonzero().tolist() == [[1, 2]]
    assert torch.allclose(after[1, 2, -1], torch.tensor(1 / 8))
