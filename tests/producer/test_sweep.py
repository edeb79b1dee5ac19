"""A spread of transformers' model types, judged as `scripts/sweep` judges them all."""

import pytest
import transformers

from scripts.sweeping.judge import judge
from scripts.sweeping.report import account
from scripts.sweeping.verdicts import Verdict

DECODERS = """
    bloom codegen cohere2 deepseek_v3 falcon gemma2 gpt_neo gpt_neox gpt_oss jamba
    llama mpt opt phi3 qwen2_moe starcoder2
"""
ENCODERS = "albert deberta-v2 electra ibert modernbert mpnet roberta"
ENCODER_DECODERS = "bart marian t5"
IMAGES_AND_SOUND = "beit clip dinov2 llava paligemma swin swinv2 vit wav2vec2"
EXPECTED = {
    **dict.fromkeys(
        f"{DECODERS} {ENCODERS} {ENCODER_DECODERS} {IMAGES_AND_SOUND}".split(), Verdict.RIGHT
    ),
    "longformer": Verdict.REFUSED,
    "longt5": Verdict.PARTLY_SHOWN,
    "pvt": Verdict.PARTLY_SHOWN,
    "mamba": Verdict.NO_ATTENTION,
    "resnet": Verdict.NO_ATTENTION,
}


@pytest.mark.parametrize("model_type", EXPECTED)
def test_what_is_shown_is_the_eager_map_and_the_rest_is_explained(model_type):
    if model_type not in transformers.CONFIG_MAPPING:
        pytest.skip(f"transformers {transformers.__version__} has no {model_type}")
    result = judge(model_type)
    assert result.verdict == EXPECTED[model_type], account(result, every_run=True)
