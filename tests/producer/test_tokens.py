"""Finding a model's tokenizer when none is given."""

import pytest
import transformers

from monitor.producer import tokens

GPT2 = "openai-community/gpt2"


@pytest.mark.parametrize("name", [GPT2, "google-t5/t5-small", "distilbert/distilbert-base-uncased"])
def test_a_saved_tokenizer_decodes_as_a_loaded_one_does(name, tmp_path):
    whole = transformers.AutoTokenizer.from_pretrained(name)
    whole.save_pretrained(tmp_path)
    ours, theirs = tokens.token_decoder(tmp_path), tokens.token_decoder(whole)
    assert list(map(ours, range(len(whole)))) == list(map(theirs, range(len(whole))))


@pytest.mark.parametrize("vocabulary", [50257, 50304])
def test_a_models_own_tokenizer_serves_a_padded_or_extended_vocabulary(vocabulary):
    transformers.AutoTokenizer.from_pretrained(GPT2)
    decode = tokens.find_decoder(GPT2, vocabulary)
    assert (decode(262), decode(50300)) == (" the", "\N{REPLACEMENT CHARACTER}")


@pytest.mark.parametrize("vocabulary", [50_000, 100_000])
def test_the_tokenizer_of_a_borrowed_config_is_not_used_for_another_vocabulary(vocabulary):
    transformers.AutoTokenizer.from_pretrained(GPT2)
    assert tokens.find_decoder(GPT2, vocabulary) is None
