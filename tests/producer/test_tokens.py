"""Token text, and finding a model's tokenizer when none is given."""

import pytest
import transformers

from monitor.producer import tokens
from tests.producer.rig import CACHE, steps, tiny, watching

GPT2 = "openai-community/gpt2"


@pytest.mark.parametrize("name", [GPT2, "google-t5/t5-small", "distilbert/distilbert-base-uncased"])
def test_a_saved_tokenizer_decodes_as_a_loaded_one_does(name, tmp_path):
    whole = transformers.AutoTokenizer.from_pretrained(name)
    whole.save_pretrained(tmp_path)
    ours, theirs = tokens.token_decoder(tmp_path), tokens.token_decoder(whole)
    assert all(ours((token,)) == theirs((token,)) for token in range(len(whole)))


@pytest.mark.parametrize("vocabulary", [50257, 50304])
def test_a_models_own_tokenizer_serves_a_padded_or_extended_vocabulary(vocabulary):
    transformers.AutoTokenizer.from_pretrained(GPT2)
    decode = tokens.find_decoder(GPT2, vocabulary)
    assert (decode((262,)), decode((50300,))) == (" the", "<?>")


@pytest.mark.parametrize("vocabulary", [50_000, 100_000])
def test_the_tokenizer_of_a_borrowed_config_is_not_used_for_another_vocabulary(vocabulary):
    transformers.AutoTokenizer.from_pretrained(GPT2)
    assert tokens.find_decoder(GPT2, vocabulary) is None


@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_characters_that_span_byte_tokens_are_shown_whole_while_generating(name):
    tokenizer, words = transformers.AutoTokenizer.from_pretrained(name), "春眠不觉晓, café 🙂!"
    text, cache = tokenizer(words, return_tensors="pt").input_ids, transformers.DynamicCache()
    model = tiny("llama", vocab_size=len(tokenizer))
    with watching(model, tokenizer=tokenizer) as seen:
        model(text[:, :4], **{CACHE: cache})
        list(steps(model, text, cache, 4))
    assert "".join(seen.windows()[-1].blocks[0].tokens) == words
