"""Unedited training loops: readings carry their own step, loss and learning rate."""

import gc
import weakref

import pytest
import torch
import transformers
from torch import nn
from torch.nn.functional import cross_entropy

from monitor.producer import budget, session
from tests.producer.plain import VOCABULARY, Decoder
from tests.producer.rig import assert_identical, ids, tiny, watching


def numbers(seen, stream="decoder"):
    """By cycle: the step and scalars of its frame, and then of whatever was logged on it."""
    cycles = {}
    for one in (*seen.frames(stream), *(one for one in seen.scalars if one.stream == stream)):
        values = one.scalars if hasattr(one, "scalars") else one.values
        step = {} if one.step is None else {"step": one.step}
        cycles.setdefault(one.cycle, {}).update(values | step)
    return list(cycles.values())


def column(seen, name, stream="decoder"):
    return [cycle.get(name) for cycle in numbers(seen, stream)]


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        body = Decoder()
        self.body, self.head = nn.Sequential(body.embed, *body.layers), nn.Linear(16, VOCABULARY)

    def forward(self, text, targets=None):
        logits = self.head(self.body(text))
        return logits if targets is None else (logits, next_token_loss(logits, targets))


def next_token_loss(logits, text):
    return cross_entropy(logits[:, :-1].flatten(0, 1), text[:, 1:].flatten())


def train(model, optimizers, *, loss_inside, steps=3):
    """Two micro-batches a step, under a loss scaler, with an evaluation before each step."""
    scaler, losses, norms = torch.amp.GradScaler("cpu", init_scale=8), [], []
    for step in range(steps):
        with torch.no_grad():
            model.eval()(ids(1, 6))
        optimizers[0].param_groups[0]["lr"] = 0.01 * (step + 1)
        for part in range(2):
            text = ids(2, 8, seed=2 * step + part)
            model.train()
            loss = model(text, text)[1] if loss_inside else next_token_loss(model(text), text)
            scaler.scale(loss / 2).backward()
            losses.append(loss.item())
        grad_norm = nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        norms += [None, grad_norm.item()]
        for optimizer in optimizers:
            scaler.step(optimizer)
        scaler.update()
        model.zero_grad()
    return losses, norms


@pytest.mark.parametrize("loss_inside", [True, False])
def test_a_hand_written_loop_with_accumulation_a_scaler_and_two_optimisers(loss_inside):
    def run(model):
        first, second = torch.optim.AdamW(model.body.parameters()), model.head.parameters()
        return train(model, [first, torch.optim.SGD(second, 0.5)], loss_inside=loss_inside)

    unwatched = run(plain := LanguageModel())
    with watching(model := LanguageModel()) as seen:
        losses, norms = run(model)
    assert_identical(model.state_dict(), plain.state_dict())
    assert (losses, norms) == unwatched
    assert seen.streams == ["decoder/eval", "decoder"]
    assert column(seen, "step") == [0, 0, 1, 1, 2, 2]
    assert column(seen, "step", "decoder/eval") == [0, 1, 2]
    assert column(seen, "loss") == pytest.approx(losses)
    assert column(seen, "lr") == pytest.approx([0.01, 0.01, 0.02, 0.02, 0.03, 0.03])
    assert column(seen, "grad_norm") == pytest.approx(norms)


def test_steps_go_on_from_a_loaded_optimisers():
    model = LanguageModel()
    train(model, [earlier := torch.optim.Adam(model.parameters())], loss_inside=True)
    optimizer = torch.optim.Adam(model.parameters())
    optimizer.load_state_dict(earlier.state_dict())
    del earlier
    with watching(model) as seen:
        train(model, [optimizer], loss_inside=True, steps=2)
    assert column(seen, "step") == [3, 3, 4, 4]


def test_what_the_user_logs_overrides_and_a_loss_after_an_evaluation_is_trainings():
    model, text = LanguageModel(), ids(1, 6)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with watching(model) as seen:
        for step in (10, 20):
            model.train()(text, text)[1].backward()
            optimizer.step()
            with torch.no_grad():
                model.eval()(text)
            seen.handle.log(step=step, loss=step / 10, accuracy=0.5)
    assert (column(seen, "step"), column(seen, "loss")) == ([10, 20], [1, 2])
    assert column(seen, "accuracy", "decoder/eval") == [0.5, 0.5]
    assert column(seen, "loss", "decoder/eval") == [None, None]


def test_a_scaled_loss_that_has_no_name_is_not_guessed_at():
    model, text = LanguageModel(), ids(1, 6)
    optimizer = torch.optim.SGD(model.parameters(), 0.0)
    with watching(model) as seen:
        next_token_loss(model(text), text).backward()
        (next_token_loss(model(text), text) * 1024).backward()
        optimizer.step()
    assert column(seen, "loss") == [pytest.approx(model(text, text)[1].item()), None]


class Criterion(nn.Module):
    def forward(self, logits, text):
        return next_token_loss(logits, text)


def test_a_criterion_is_no_stream_and_its_result_is_the_models_loss():
    model, text = LanguageModel(), ids(1, 6)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with watching() as seen:
        loss = Criterion()(model(text), text)
        loss.backward()
        optimizer.step()
    assert {one.stream for one in seen.scalars} == {"decoder"}
    assert column(seen, "loss") == [pytest.approx(loss.item())]


def test_reading_the_loss_keeps_none_of_the_loops_tensors_alive():
    model, text = LanguageModel(), ids(1, 6)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with watching(model) as seen:
        logits = model(text)
        loss = next_token_loss(logits, text)
        loss.backward()
        optimizer.step()
        held = weakref.ref(logits)
        gc.disable()
        del logits, loss
        alive = held()
        gc.enable()
    assert (alive, len(column(seen, "loss"))) == (None, 1)


def test_transformers_trainer_gives_its_global_step_and_each_micro_batchs_loss(tmp_path):
    model = tiny("llama")
    options = transformers.TrainingArguments(
        tmp_path,
        max_steps=3,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        logging_steps=1,
        eval_strategy="steps",
        eval_on_start=True,
        eval_steps=2,
        report_to="none",
        save_strategy="no",
        use_cpu=True,
        dataloader_pin_memory=False,
    )
    rows = [{"input_ids": text, "labels": text} for text in ids(12, 8)]
    for row in rows:  # Some versions count the first label, which nothing predicts.
        row["labels"] = row["labels"].index_fill(0, torch.tensor(0), -100)
    trainer = transformers.Trainer(model, options, train_dataset=rows, eval_dataset=rows[:2])
    with watching() as seen:
        trainer.train()
    logs = [log for log in trainer.state.log_history if "loss" in log]
    assert column(seen, "step") == [0, 0, 1, 1, 2, 2]
    assert column(seen, "step", "decoder/eval")[:2] == [0, 2]
    means = torch.tensor(column(seen, "loss")).view(3, 2).mean(1).tolist()
    assert means == pytest.approx([log["loss"] for log in logs], abs=1e-3)
    assert column(seen, "grad_norm")[1::2] == pytest.approx([log["grad_norm"] for log in logs])


@pytest.mark.filterwarnings("ignore")
def test_lightning_with_its_sanity_check_first():
    lightning, losses = pytest.importorskip("lightning"), []

    class Lit(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = LanguageModel()

        def training_step(self, text):
            result = next_token_loss(self.model(text), text)
            losses.append(result.item())
            return result

        def validation_step(self, text):
            self.model(text)

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), 0.003)

    batches = torch.utils.data.DataLoader(ids(12, 8), batch_size=2)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(max_epochs=1, accumulate_grad_batches=2, accelerator="cpu", **quiet)
    with watching() as seen:
        trainer.fit(Lit(), batches, batches)
    assert seen.streams == ["decoder/eval", "decoder"]
    assert column(seen, "step") == [0, 0, 1, 1, 2, 2]
    assert column(seen, "step", "decoder/eval") == [0] * 2 + [3] * 6
    assert column(seen, "loss") == pytest.approx(losses)
    assert column(seen, "lr")[1:] == [0.003] * 5


def test_an_evaluation_is_not_starved_by_training(monkeypatch):
    model, text = LanguageModel(), ids(1, 6)
    monkeypatch.setattr(session, "_TURN_SECONDS", 0)
    with watching(model, lossless=False) as seen:
        model.train()(text), model.eval()(text)
        monkeypatch.setattr(budget.Budget, "allows", lambda *_, **__: False)
        for training in (True, True, False, False, False):
            model.train(training)(text)
    assert [frame.cycle for frame in seen.frames("decoder/eval")] == [0, 1]


def test_nor_is_the_first_evaluation(monkeypatch):
    model, text = LanguageModel(), ids(1, 6)
    with watching(model, lossless=False) as seen:
        model.train()(text)
        monkeypatch.setattr(budget.Budget, "allows", lambda *_, **__: False)
        model.eval()(text), model(text)
    assert [frame.cycle for frame in seen.frames("decoder/eval")] == [0]


def test_a_short_budget_takes_training_steps_evenly():
    account, taken = budget.Budget(None, 0.0), []
    for step in range(260):
        if account.allows(step * 0.01, 0, evenly=True):
            taken.append(step)
            account.spend(0.005)
    gaps = torch.tensor(taken).diff().tolist()
    assert set(gaps[5:]) <= {16, 17}
