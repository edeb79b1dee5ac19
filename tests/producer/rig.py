"""Attaches to a model, listens on a real socket, and checks what arrives against eager maps."""

import copy
import threading
from contextlib import contextmanager

import numpy as np
import pytest
import torch
import transformers
from packaging.version import Version

import monitor
from monitor.config import load_settings
from monitor.producer import CaptureWarning
from monitor.records import Event, Frame, Pulse, RequestEnd, Scalars
from monitor.transport.zmq.receiver import Receiver
from monitor.window import Assembler
from tests.producer.plain import VOCABULARY
from tests.support import wait_for

CACHE = "cache" if Version(transformers.__version__) >= Version("5.20") else "past_key_values"
CACHES_HAVE_LAYERS = hasattr(transformers.DynamicCache(), "layers")
"""Older ones hand the kernel copies of their keys, so decode steps take the route for any call."""
needs_cache_layers = pytest.mark.skipif(not CACHES_HAVE_LAYERS, reason="an older transformers")
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "initializer_range": 0.25,  # Sharp enough that a misplaced row or key shows.
    "pad_token_id": 0,
    "bos_token_id": None,
    "eos_token_id": None,
}
GROUPED = {"num_key_value_heads": 2, "intermediate_size": 48, "head_dim": 8}
MIXED = {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_local_experts": 6, "num_experts_per_tok": 2}
DECODERS = {
    "gpt2": ("gpt2", "sdpa", {}),
    "gpt2 eager": ("gpt2", "eager", {}),
    "grouped queries": ("llama", "sdpa", {}),
    "one key head": ("llama", "sdpa", {"num_key_value_heads": 1}),
    "sliding under the window": ("mistral", "sdpa", {"sliding_window": 5}),
    "sliding over the window": ("mistral", "sdpa", {"sliding_window": 10}),
    "sliding and full layers": ("gemma3_text", "sdpa", MIXED),
    "soft-capped": ("gemma2", "eager", MIXED | {"attn_logit_softcapping": 1.0}),
    "experts": ("mixtral", "sdpa", EXPERTS),
    "sink column": ("gpt_oss", "eager", MIXED | EXPERTS),
}


class Seen:
    """What a monitor received."""

    def __init__(self, receiver, handle=None):
        self.receiver, self.handle, self.messages = receiver, handle, []

    def poll(self):
        self.messages += self.receiver.receive(0.01)
        return self.messages

    def until_ended(self, producers=1):
        def ended():
            return [m for m in self.poll() if isinstance(m, Pulse) and m.state != "alive"]

        wait_for(lambda: len(ended()) >= producers)

    def of(self, kind, stream=None):
        return [m for m in self.messages if isinstance(m, kind) and stream in (None, m.stream)]

    def frames(self, stream=None):
        return self.of(Frame, stream)

    def windows(self, stream=None):
        assembler = Assembler()
        return [assembler.add(frame) for frame in self.frames(stream)]

    @property
    def streams(self):
        return list(dict.fromkeys(frame.stream for frame in self.frames()))

    @property
    def events(self):
        return self.of(Event)

    @property
    def ends(self):
        return [end.request for end in self.of(RequestEnd)]

    @property
    def scalars(self):
        return self.of(Scalars)


@contextmanager
def listening(handle):
    """Joins a run, and on leaving closes it and reads all that it sent."""
    with handle, Receiver(load_settings(), [handle.name]) as receiver:
        assert handle.wait(60)
        seen = Seen(receiver, handle)
        yield seen
        # A lossless run ends only once its last bytes have been read.
        closing = threading.Thread(target=handle.close)
        closing.start()
        seen.until_ended()
        closing.join()


@contextmanager
def watching(model=None, *, events=False, **settings):
    with listening(monitor.attach(model, **{"lossless": True} | settings)) as seen:
        yield seen
    assert events or not seen.events, seen.events


def once(model, *args, settings=None, **kwargs):
    """What a monitor sees of one call, whose output must be the unwatched one."""
    unwatched = model(*args, **kwargs)
    with watching(model, **settings or {}) as seen:
        watched = model(*args, **kwargs)
    assert_identical(watched[0], unwatched[0])
    return seen


def explained(model, *args, **kwargs):
    """What a monitor sees of two calls that give no reading, and the one message that says why."""
    with pytest.warns(CaptureWarning) as caught, watching(model, events=True) as seen:
        model(*args, **kwargs), model(*args, **kwargs)
    (event,) = seen.events
    warnings = [one for one in caught if one.category is CaptureWarning]
    assert (event.kind, len(warnings), seen.frames()) == ("no_attention", 1, [])
    return event.message


def dynamic_cache(model):
    _skip_if_caches_are_tuples(model)
    return transformers.DynamicCache()


def _skip_if_caches_are_tuples(model):
    if not getattr(model, "_supports_cache_class", True):
        pytest.skip(f"in transformers {transformers.__version__} this model's cache is a tuple")


def steps(model, text, cache, start=0):
    for position in range(start, text.shape[1]):
        yield model(text[:, position : position + 1], **{CACHE: cache}).logits


def tiny(kind, auto="AutoModelForCausalLM", attention="sdpa", **config):
    if kind not in transformers.CONFIG_MAPPING:
        pytest.skip(f"transformers {transformers.__version__} has no {kind}")
    torch.manual_seed(0)
    sizes = SIZES if kind in ("gpt2", "bert", "vit", "gpt_neo") else SIZES | GROUPED
    config = transformers.AutoConfig.for_model(kind, **sizes | config)
    return getattr(transformers, auto).from_config(config, attn_implementation=attention).eval()


def decoder(name):
    kind, attention, config = DECODERS[name]
    return tiny(kind, attention=attention, **config)


def ids(batch, tokens, seed=1):
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(1, VOCABULARY, (batch, tokens), generator=generator)


def eager(model, *args, field="attentions", **kwargs):
    """The first sequence's maps [heads, L, L], from transformers' own eager attention."""
    oracle = copy.deepcopy(model).eval()
    for module in oracle.modules():
        if hasattr(module, "config"):
            module.config._attn_implementation = "eager"
    with torch.no_grad():
        layers = getattr(oracle(*args, output_attentions=True, **kwargs), field)
    return torch.cat([layer[0] for layer in layers]).float().numpy()


def assert_window(block, maps, size, *, end=None, tolerance=1e-3):
    """`block` is the `size` tokens of `maps` that end at `end`, or at their last."""
    maps = np.asarray(maps)
    end = maps.shape[1] if end is None else end
    tokens = slice(end - size, end)
    assert (block.end, block.rows.shape) == (end, (len(maps), size, size))
    np.testing.assert_allclose(block.rows, maps[:, tokens, tokens], atol=tolerance, rtol=0)
    np.testing.assert_allclose(block.sink, maps[:, tokens, 0], atol=tolerance, rtol=0)


def generate(model, prompt, tokens, **options):
    options = {"do_sample": False, "max_new_tokens": tokens, "min_new_tokens": tokens} | options
    if options.get("cache_implementation") == "dynamic":
        del options["cache_implementation"]
    elif "cache_implementation" in options:
        _skip_if_caches_are_tuples(model)
        if not getattr(model, "_supports_static_cache", True):
            pytest.skip(f"in transformers {transformers.__version__} it has no static cache")
        if getattr(model.config, "cache_implementation", None) == "hybrid":
            options["cache_implementation"] = "hybrid"  # The older name, for mixed layers.
    options.setdefault("attention_mask", torch.ones_like(prompt))
    output = model.generate(prompt, output_logits=True, return_dict_in_generate=True, **options)
    return output.sequences, torch.stack(output.logits)


def assert_identical(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=0, rtol=0, equal_nan=True)
