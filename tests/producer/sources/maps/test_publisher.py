import numpy as np
import pytest
import torch
from transformers import GPT2Config, GPT2LMHeadModel

from monitor import Publisher
from monitor.errors import ConfigError, LimitError, MapError
from monitor.producer import CaptureWarning
from monitor.records import Event, Frame, Pulse, Scalars
from monitor.transport.zmq.receiver import Receiver
from monitor.window import Assembler, assemble
from tests.support import random_maps, wait_for


class Link:
    """A publisher, and a real subscriber that can join it at any time."""

    def __init__(self, **settings):
        self.pub = Publisher("run", **settings)
        self.publish = self.pub.publish
        self.receiver = None

    def join(self):
        self.receiver = Receiver(self.pub.settings, [self.pub.endpoint])
        wait_for(lambda: self.receiver.receive(0.01) is None or self.pub.watched)
        return self

    def finish(self, kind=Frame):
        self.pub.close()
        messages = []

        def ended():
            messages.extend(self.receiver.receive(0.05))
            return any(isinstance(m, Pulse) and m.state == "ended" for m in messages)

        wait_for(ended)
        return [message for message in messages if isinstance(message, kind)]


@pytest.fixture
def link():
    links = []

    def make(joined=True, **settings):
        links.append(Link(**settings))
        return links[-1].join() if joined else links[-1]

    yield make
    for made in links:
        made.pub.close()
        if made.receiver:
            made.receiver.close()


def assert_rows(block, expected):
    np.testing.assert_allclose(block.rows, np.asarray(expected), atol=2e-3)


def decode(link, maps, first, stop, **options):
    for end in range(first + 1, stop + 1):
        link.publish(maps[..., end - 1 : end, :end], **options)


MAPS = random_maps(4, 12)


@pytest.mark.parametrize(
    ("maps", "heads"),
    [
        (MAPS[0], (1,)),
        (MAPS[0].tolist(), (1,)),
        (MAPS, (4,)),
        (MAPS.astype(np.float64), (4,)),
        (np.asfortranarray(MAPS), (4,)),
        (np.stack([MAPS, MAPS[::-1]]), (4,)),
        (torch.tensor(MAPS, requires_grad=True), (4,)),
        (torch.tensor(MAPS).bfloat16(), (4,)),
        ([MAPS[:1], torch.tensor(MAPS[1:])], (1, 3)),
        ((MAPS[None, :3], MAPS[None, 3:]), (3, 1)),
    ],
)
def test_every_form_of_maps_arrives_as_the_same_rows(link, maps, heads):
    run = link()
    run.publish(maps)
    (frame,) = run.finish()
    assert frame.heads == heads
    assert (frame.causal, frame.growing, frame.window) == (True, False, 64)
    assert_rows(frame.blocks[0], MAPS[: sum(heads)])


def test_a_decoders_window_is_its_last_tokens_with_their_weight_on_the_first(link):
    run = link(window=5)
    run.publish(MAPS, tokens=list("abcdefghijkl"), groups=["image"] * 9 + ["text"] * 3)
    (block,) = run.finish()[0].blocks
    assert_rows(block, MAPS[:, 7:, 7:])
    np.testing.assert_allclose(block.sink, MAPS[:, 7:, 0], atol=1e-3)
    assert (block.end, block.tokens) == (12, tuple("hijkl"))
    assert block.groups == ("image", "image", "text", "text", "text")


def test_an_encoders_window_is_its_first_tokens(link):
    maps = random_maps(1, 400, causal=False)
    run = link()
    run.publish(maps)
    run.publish(maps, causal=True)
    encoder, decoder = run.finish()
    assert (encoder.causal, encoder.blocks[0].end) == (False, 320)
    assert_rows(encoder.blocks[0], maps[:, :320, :320])
    assert_rows(decoder.blocks[0], maps[:, -64:, -64:])


@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize(
    "real", [range(4, 16), range(12), [*range(5), *range(9, 16)]], ids=["left", "right", "inner"]
)
def test_padding_is_removed(link, real, causal):
    maps, real = random_maps(4, 12, causal=causal), list(real)
    padded = np.full((4, 16, 16), np.nan, np.float32)
    padded[np.ix_(range(4), real, real)] = maps
    run = link()
    run.publish(padded, mask=np.isin(range(16), real), tokens=torch.arange(16))
    (frame,) = run.finish()
    assert frame.causal == causal
    assert_rows(frame.blocks[0], maps)
    assert (frame.blocks[0].end, frame.blocks[0].tokens) == (12, tuple(map(str, real)))


def test_settings_choose_the_sequences_and_layers(link):
    maps = random_maps(4 * 3 * 2, 8).reshape(3, 4, 2, 8, 8)
    run = link(sequence=1, samples=2, layers=[-1, 0])
    run.publish(list(maps), tokens=[[f"s{sample}"] * 8 for sample in range(4)])
    (frame,) = run.finish()
    assert frame.layers == ("layer0", "layer2")
    for block, sample in zip(frame.blocks, (1, 2), strict=True):
        assert_rows(block, np.concatenate(maps[::2, sample]))
        assert block.tokens[0] == f"s{sample}"


def test_a_batch_too_short_for_the_chosen_sequence_is_reported_once(link):
    run = link(sequence=2)
    with pytest.warns(CaptureWarning, match="batch of 1"):
        run.publish(MAPS)
    run.publish(MAPS)
    (event,) = run.finish(Frame | Event)
    assert "`sequence` is 2" in event.message


@pytest.mark.parametrize("repeat_mask", [True, False])
def test_a_left_padded_generation_assembles_to_the_maps_of_one_full_pass(link, repeat_mask):
    torch.manual_seed(0)
    config = GPT2Config(n_layer=2, n_head=2, n_embd=16, vocab_size=50, initializer_range=0.3)
    config.bos_token_id = config.eos_token_id = None
    model = GPT2LMHeadModel._from_config(config, attn_implementation="eager").eval()
    ids, mask = torch.randint(50, (2, 6)), torch.tensor([[0, 0, 1, 1, 1, 1], [1] * 6])
    out = model.generate(
        ids,
        attention_mask=mask,
        max_new_tokens=10,
        pad_token_id=0,
        output_attentions=True,
        return_dict_in_generate=True,
    )
    run = link(window=8, samples=2)
    for step, maps in enumerate(out.attentions):
        run.publish(maps, mask=mask if repeat_mask or not step else None, growing=True)
    frames = run.finish()
    assert all(frame.growing for frame in frames)
    assert [frame.blocks[0].size for frame in frames] == [4] + [1] * 9
    for block, sequence, padding in zip(
        assemble(frames).blocks, out.sequences, (2, 0), strict=True
    ):
        with torch.no_grad():
            full = model(sequence[None, padding:-1], output_attentions=True).attentions
        assert_rows(block, torch.cat(full, 1)[0, :, -8:, -8:])


def test_several_new_rows_continue_a_sequence(link):
    run = link()
    run.publish(MAPS[:, :5, :5], tokens=list("abcde"))
    run.publish(MAPS[:, 5:11, :11], tokens=list("fghijk"))
    run.publish(MAPS[:, 11:], tokens="l")
    (block,) = assemble(run.finish()).blocks
    assert_rows(block, MAPS)
    assert block.tokens == tuple("abcdefghijkl")


def test_a_sliding_cache_is_placed_by_its_mask(link):
    run = link(window=8)
    run.publish(MAPS[:, :11, :11])
    run.publish(MAPS[:, 11:, -4:], mask=[1] * 12)
    (block,) = assemble(run.finish()).blocks
    expected = MAPS[:, 4:, 4:].copy()
    expected[:, -1, :4] = 0
    assert_rows(block, expected)
    assert not block.sink[:, -1].any()


def test_rows_of_another_sequence_start_a_new_window(link):
    run = link()
    run.publish(MAPS[:, :8, :8])
    decode(run, random_maps(4, 12, seed=1), 5, 8)
    assembler = Assembler()
    assert [assembler.add(frame).blocks[0].size for frame in run.finish()] == [8, 1, 2, 3]


def test_the_next_prefill_of_a_generating_stream_is_growing(link):
    run = link()
    for _ in range(2):
        run.publish(MAPS[:, :3, :3])
        decode(run, MAPS, 3, 4)
    assert [frame.growing for frame in run.finish()] == [False, True, True, True]


def test_a_late_joiner_gets_the_right_cycles_and_positions(link):
    run = link(joined=False)
    run.publish(MAPS[:, :6, :6], mask=[0, 0, 1, 1, 1, 1])
    decode(run.join(), MAPS, 6, 9)
    frame = assemble(run.finish())
    assert (frame.cycle, frame.blocks[0].end) == (3, 7)
    assert_rows(frame.blocks[0], MAPS[:, 6:9, 6:9])


def test_every_thins_cycles_but_leaves_no_holes_in_a_window(link):
    run = link(every=4, window=6)
    run.publish(MAPS[:, :4, :4], growing=True)
    decode(run, MAPS, 4, 12)
    for _ in range(6):
        run.publish(MAPS, stream="train")
    frames = run.finish()
    assert [frame.cycle for frame in frames] == [0, 4, 8, 0, 4]
    assert_rows(assemble(frames[:3]).blocks[0], MAPS[:, 6:, 6:])


def test_scalars_land_on_their_cycle_and_stream(link):
    run = link()
    run.publish(MAPS, step=np.int64(7), loss=torch.tensor(1.5, requires_grad=True))
    run.publish(MAPS)
    run.publish(MAPS, stream="eval")
    run.pub.log(accuracy=np.float32(0.5))
    run.pub.log(stream="attention", step=8, loss=1.25)
    first, _, _, latest, named = run.finish(Frame | Scalars)
    assert (first.step, first.scalars) == (7, {"loss": 1.5})
    assert (latest.stream, latest.cycle, latest.values) == ("eval", 0, {"accuracy": 0.5})
    assert (named.stream, named.cycle, named.step) == ("attention", 1, 8)


def test_what_is_read_only_once_a_monitor_joins_cannot_stop_the_program(link):
    run = link()
    with pytest.warns(CaptureWarning, match="`loss` is not a single number"):
        run.publish(MAPS, loss=torch.ones(3), tokens=["\udce9"] * 12, causal=np.True_)
    (frame,) = run.finish()
    assert (frame.scalars, frame.blocks[0].tokens[0]) == ({}, "?")


def test_values_that_are_not_attention_are_left_for_the_monitor_to_count(link):
    run = link()
    run.publish(np.full((3, 3), np.nan))
    run.publish(np.full((3, 3), -1e9))
    broken, logits = run.finish()
    assert np.isnan(broken.blocks[0].rows).all()
    assert (logits.blocks[0].rows < 0).all()


def test_the_frame_is_a_copy(link):
    maps = torch.tensor(MAPS).half()
    run = link()
    run.publish(maps)
    maps.zero_()
    assert_rows(run.finish()[0].blocks[0], MAPS)


def test_unwatched_maps_are_never_read(link):
    run = link(joined=False)
    assert not run.pub.wait(timeout=0.01)
    maps = torch.empty(2, 4, 100, 100, device="meta")  # Any read of these raises.
    run.publish(maps, loss=torch.empty((), device="meta"))
    assert run.join().pub.wait()
    with pytest.raises(NotImplementedError, match="meta"):
        run.publish(maps)


@pytest.mark.parametrize(
    ("maps", "options", "cause"),
    [
        (np.ones(5), {}, r"shape \[5\]"),
        (np.ones((2, 0, 0)), {}, "empty"),
        ((None, None), {}, "eager"),
        (np.ones((2, 4, 9)), {}, "not square"),
        (np.ones((2, 9, 1)), {}, "not square"),
        ([MAPS, MAPS[:, :5, :5]], {}, "differ"),
        (MAPS, {"mask": [1] * 5}, "mask of shape"),
        (MAPS[:, -1:], {"mask": 1}, "mask of shape"),
        (MAPS, {"tokens": ["a"] * 5}, "5 entries where the maps need 12"),
        (MAPS, {"tokens": "twelve chars"}, "1 entries"),
        (MAPS, {"groups": [["a"] * 12] * 3}, "3 lists for a batch of 1"),
    ],
)
def test_a_wrong_shape_is_refused_even_with_nobody_watching(link, maps, options, cause):
    with pytest.raises(MapError, match=cause):
        link(joined=False).publish(maps, **options)


def test_limits_are_refused_even_with_nobody_watching(link):
    run = link(joined=False)
    with pytest.raises(LimitError, match="`layers`"):
        run.publish(torch.ones(1).expand(20_000, 2, 2))
    run.publish(torch.eye(320).expand(4000, 320, 320))
    with pytest.raises(LimitError, match="512 MiB"):
        run.publish(torch.ones(1).expand(4000, 320, 320))


def test_only_the_chosen_ranks_publish_and_each_as_a_stream(link, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    with Publisher() as silent:
        silent.publish(MAPS)
        assert (silent.name, silent.wait()) == (None, False)
    run = link(ranks="all")
    run.publish(MAPS)
    assert run.finish()[0].stream == "rank1/attention"


def test_wrong_settings_are_refused(link):
    with pytest.raises(ConfigError, match="nearest is `window`"):
        Publisher(widow=8)
    with pytest.raises(ConfigError, match="layer 3, but the maps have 1"):
        link(joined=False, layers=[3]).publish(MAPS)
