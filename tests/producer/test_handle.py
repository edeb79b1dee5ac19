"""Attaching, closing, selecting, thinning, and what happens when something goes wrong."""

import itertools
import multiprocessing
import os
import threading
import time

import numpy as np
import pytest
import torch
from torch import nn

import monitor
from monitor.config import load_settings
from monitor.consumer.engine import Engine
from monitor.errors import MonitorError
from monitor.producer import CaptureWarning, budget
from monitor.records import Estimates, Event, Reading
from monitor.transport.zmq.discovery import live_runs
from tests.producer.plain import Decoder
from tests.producer.rig import (
    assert_identical,
    assert_window,
    eager,
    generate,
    ids,
    listening,
    tiny,
    watching,
)
from tests.support import wait_for

TEXT = ids(2, 6)


def run_names():
    return sorted(run.name for run in live_runs(load_settings()))


def test_only_the_attached_model_is_watched():
    model, other = Decoder(), Decoder(depth=3)
    with watching(model) as seen:
        other(TEXT), model(TEXT)
    assert [frame.heads for frame in seen.frames()] == [(2, 2)]


def test_with_no_model_each_is_a_stream():
    models = Decoder(), Decoder(depth=3)
    with watching() as seen:
        for model in models:
            nn.MSELoss()(model(TEXT), torch.zeros(2, 6, 12))
    assert {f.stream: len(f.heads) for f in seen.frames()} == {"decoder": 2, "decoder2": 3}


def test_calling_forward_directly_is_one_cycle():
    model = Decoder()
    with watching(model) as seen:
        for _ in range(2):
            model.forward(TEXT)
    assert [(frame.cycle, frame.heads) for frame in seen.frames()] == [(0, (2, 2)), (1, (2, 2))]
    assert_window(seen.frames()[1].blocks[0], model.maps(TEXT), 6)


def test_attaching_again_replaces_the_first_attachment():
    model, other = Decoder(), Decoder()
    first = monitor.attach(model)
    name = first.name
    with monitor.attach(other), watching(model) as seen:
        assert (first.name, run_names()) == (None, [name, f"{name}-2"])
        model(TEXT)
    first.close()
    assert (len(seen.frames()), run_names()) == (1, [])


def test_attaching_and_closing_leaves_no_thread_or_file_open():
    model = Decoder()

    def held():
        with watching(model) as seen:
            model(TEXT)
        assert len(seen.frames()) == 1
        return threading.active_count(), len(os.listdir("/dev/fd"))  # noqa: PTH208

    first = held()
    assert all(
        now <= before + 2 for now, before in zip([held() for _ in range(5)][-1], first, strict=True)
    )


def test_a_launched_program_is_one_run_and_only_once_it_runs_a_model(monkeypatch, tmp_path):
    monkeypatch.setenv("PHI_LAUNCHER", str(os.getpid()))
    monkeypatch.setenv("PHI_LAUNCHER_FILE", str(tmp_path / "has left"))
    model = Decoder()
    with monitor.attach() as implicit:
        nn.Sequential(nn.ReLU())(torch.ones(1))
        assert run_names() == []
        model(TEXT)
        assert run_names() == [implicit.name]
        with monitor.attach(model, name="own"):
            assert run_names() == ["own"]


def test_threads_do_not_mix_their_layers():
    model, texts = Decoder(), [ids(1, length) for length in (5, 6, 7)]
    threads = [threading.Thread(target=lambda t=t: [model(t) for _ in range(20)]) for t in texts]
    with watching(model) as seen:
        [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert [frame.cycle for frame in seen.frames()] == list(range(60))
    for (block,) in (frame.blocks for frame in seen.frames()):
        assert_window(block, model.maps(texts[block.end - 5]), block.end)


def call(model):
    assert model(TEXT).shape == (2, 6, 12)


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_children_run_the_model_and_leave_the_run_to_the_parent(method):
    model = Decoder()
    with watching(model) as seen:
        child = multiprocessing.get_context(method).Process(target=call, args=(model,))
        child.start(), child.join()
        model(TEXT)
    assert (child.exitcode, len(seen.frames())) == (0, 1)


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_data_loader_workers_are_not_captured():
    model = Decoder()
    loader = torch.utils.data.DataLoader(
        [TEXT] * 3, batch_size=None, num_workers=1, collate_fn=lambda text: model(text).detach()
    )
    with watching() as seen:
        for batch in loader:
            assert_identical(batch, model(TEXT))
    assert len(seen.frames()) == 3


def test_a_late_monitor_sees_the_true_cycle():
    model = Decoder()
    handle = monitor.attach(model)
    for _ in range(3):
        model(TEXT)
    with listening(handle) as seen:
        model(TEXT)
    assert [frame.cycle for frame in seen.frames()] == [3]


def test_a_stalled_monitor_stops_nothing_and_its_drops_are_counted():
    model, text = Decoder(), ids(1, 512)
    handle = monitor.attach(model, window=512, budget=1)
    with listening(handle) as seen, torch.no_grad():
        for _ in range(60):  # 120 MiB, none of which is read.
            model(text)
        wait_for(lambda: (model(TEXT), seen.poll(), any(f.dropped for f in seen.frames()))[-1])


def test_layers_select_by_index_from_either_end():
    model = Decoder(depth=4)
    with watching(model, layers=[1, -1]) as seen:
        model(TEXT), model(TEXT)
    for frame in seen.frames():
        assert frame.layers == ("layers.1", "layers.3")
        assert_window(frame.blocks[0], model.maps(TEXT)[[2, 3, 6, 7]], 6)


@pytest.mark.parametrize("every", [3, 11])
def test_every_nth_step_of_generation_has_a_full_window(every):
    model = tiny("gpt2")
    with watching(model, window=8, every=every) as seen:
        text, _ = generate(model, ids(1, 9), 24)
    assert [frame.cycle for frame in seen.frames()] == list(range(0, 24, every))
    for frame in seen.windows():
        assert_window(frame.blocks[0], eager(model, text), 8, end=9 + frame.cycle)


def test_the_budget_thins_generation_in_bursts_of_full_windows(monkeypatch):
    monkeypatch.setattr(budget, "_SAVINGS", 1e-6)
    monkeypatch.setattr(budget, "_SETTLING", 0)
    monkeypatch.setattr(budget, "_REST", 0.01)
    allows, spend, clock = (
        budget.Budget.allows,
        budget.Budget.spend,
        itertools.count(time.perf_counter() + 1000, 0.01),
    )
    monkeypatch.setattr(
        budget.Budget, "allows", lambda own, _, window, **__: allows(own, next(clock), window)
    )
    monkeypatch.setattr(
        budget.Budget, "spend", lambda own, _, optional: spend(own, 3e-4 * optional)
    )
    model = tiny("gpt2")
    with watching(model, window=4, budget=0.05, lossless=False) as seen:
        text, _ = generate(model, ids(1, 4), 400)
    cycles, maps = [frame.cycle for frame in seen.frames()], eager(model, text)
    assert (np.diff(cycles) > 4).any()
    assert 0 < seen.frames()[-1].share < 1
    assert 0 < seen.frames()[-1].overhead < 1
    for frame in seen.windows():
        assert_window(frame.blocks[0], maps, 4, end=4 + frame.cycle)


@pytest.mark.parametrize(
    ("window", "setting", "share"), [(0, None, 0.03), (64, None, 0.1), (64, 0.02, 0.02)]
)
def test_the_budget_spends_its_share(window, setting, share):
    now, spent, account = 0.0, 0.0, budget.Budget(setting, 0.0)
    for _ in range(100_000):
        taken = account.allows(now, window)
        account.count(taken), account.spend(taken * 0.001)
        now, spent = now + 0.005 + taken * 0.001, spent + taken * 0.001
    assert spent / now == pytest.approx(share, rel=0.05)
    assert account.overhead == pytest.approx(share, rel=0.5)


@pytest.mark.parametrize(("fixed", "optional"), [(0.01, 0.02), (0.05, 0.01)])
def test_what_thinning_cannot_save_leaves_less_for_capture_but_never_nothing(fixed, optional):
    spent, account = 0.0, budget.Budget(0.03, 0.0)
    for cycle in range(50_000):
        taken = account.allows(cycle * 0.01, 0)
        account.spend(taken * 0.001), account.spend(fixed * 0.01, optional=False)
        spent += taken * 0.001
    assert spent / 500 == pytest.approx(optional, rel=0.05)


def test_one_slow_cycle_silences_a_stream_for_a_second_at_most():
    account = budget.Budget(0.03, 0.0)
    for cycle in range(6):
        assert account.allows(cycle * 1.01, 0)
        account.spend(5.0 if cycle % 3 == 0 else 0.001)
        account.spend(0.5, optional=False)


@pytest.mark.parametrize("tokenizer", [[f"<{i}>" for i in range(97)], "<{}>".format])
@pytest.mark.parametrize("groups", [["a", "a", "b"], lambda position, _: "ab"[position > 1]])
def test_tokens_and_groups(tokenizer, groups):
    model = Decoder()
    with watching(model, tokenizer=tokenizer, groups=groups, window=5) as seen:
        model(TEXT)
    (block,) = seen.frames()[0].blocks
    assert block.tokens == tuple(f"<{token}>" for token in TEXT[0, 1:].tolist())
    assert block.groups == tuple("abbbb")


def test_a_probe_makes_a_plain_mlp_watchable():
    model = nn.Sequential(nn.Linear(4, 5), nn.Sigmoid(), nn.Linear(5, 2), nn.Sigmoid())
    with watching(model, probe=True) as seen:
        wait_for(lambda: (model(torch.ones(4)), seen.poll(), seen.of(Estimates))[-1])
    assert (seen.of(Estimates)[0].stream, seen.of(Estimates)[0].kind) == ("model", "probe")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"model": "gpt2"}, "torch.nn.Module"),
        ({"windw": 8}, "nearest is `window`"),
        ({"window": 5000}, "1024"),
        ({"tokenizer": 3}, "decode"),
        ({"tokenizer": "no/such-model"}, "tokenizer.json"),
        ({"groups": "image"}, "label for each"),
        ({"probe": True}, "needs the model"),
    ],
)
def test_a_bad_argument_raises(arguments, cause):
    with pytest.raises(MonitorError, match=cause):
        monitor.attach(**arguments)
    assert run_names() == []


@pytest.mark.parametrize("variable", ["PHI_MONITOR_CONFIG", "PHI_MONITOR_RUNTIME_DIR"])
def test_broken_surroundings_only_warn(variable, tmp_path, monkeypatch):
    (broken := tmp_path / "file").write_text("window: [")
    monkeypatch.setenv(variable, str(broken))
    model = Decoder()
    with pytest.warns(CaptureWarning, match="nothing is attached"), monitor.attach(model) as handle:
        handle.log(loss=model(TEXT).sum())


@pytest.mark.parametrize(
    ("model", "settings", "kind", "cause"),
    [
        (Decoder(), {"groups": lambda *_: 1 / 0}, "capture_off", "ZeroDivisionError"),
        (Decoder(depth=0), {}, "no_attention", "seems to have none"),
        (Decoder(), {"layers": [7]}, "nothing_selected", "the stack has 2"),
        (Decoder(), {"sequence": 2}, "nothing_selected", "a batch has 2"),
    ],
)
def test_trouble_is_one_warning_and_an_event(model, settings, kind, cause):
    unwatched = model(TEXT)
    with (
        pytest.warns(CaptureWarning, match=cause) as warned,
        watching(model, events=True, **settings) as seen,
    ):
        assert_identical([model(TEXT), model(TEXT)], [unwatched] * 2)
    assert (len(warned), [event.kind for event in seen.events], seen.frames()) == (1, [kind], [])


def test_a_frame_past_the_limit_is_refused_even_where_warnings_are_errors(caplog):
    model = nn.MultiheadAttention(300, 300)
    x = torch.ones(1024, 1, 300)
    with watching(model, events=True, window=1024) as seen:
        model(x, x, x, need_weights=False)
    assert "smaller `window`" in seen.events[0].message
    assert "smaller `window`" in caplog.text


def test_an_empty_batch_is_passed_over_in_silence():
    model = Decoder("softmax")
    with watching(model) as seen:
        model(TEXT[:0]), model(TEXT)
    assert len(seen.frames()) == 1


def test_the_models_own_error_passes_through_and_capture_goes_on():
    model = Decoder()
    with watching(model) as seen:
        with pytest.raises(IndexError):
            model(TEXT + 1000)
        model(TEXT)
    assert len(seen.frames()) == 1


@pytest.mark.parametrize("route", ["sdpa", "softmax"])
def test_attention_that_turns_nan_is_an_event_and_no_reading(route):
    model = Decoder(route)
    nn.init.constant_(model.layers[1].qkv.weight, torch.nan)
    with watching(model) as seen:
        model(TEXT)
    records = Engine(load_settings()).process(seen.frames())
    assert any(isinstance(record, Event) and "NaN" in record.message for record in records)
    assert not any(isinstance(record, Reading) for record in records)
