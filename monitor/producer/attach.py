"""`monitor.attach()`, and the handle that it returns."""

import os
from importlib import import_module
from multiprocessing.util import Finalize
from typing import TYPE_CHECKING, Any, Self

import torch
from torch.nn import Module

from monitor.config import Settings, load_settings, with_overrides
from monitor.errors import InputError, MonitorError
from monitor.producer.channel import stream_prefix, warn
from monitor.producer.monitor_process import MonitorProcess
from monitor.producer.session import Session
from monitor.producer.tokens import Groups, TokenDecoder, check_groups, token_decoder
from monitor.transport.zmq import discovery

if TYPE_CHECKING:
    from monitor.producer.sources.pytorch.watcher import Watcher

handles: list["Handle"] = []
"""The attachments of this process that are open."""
_inherited: list["Watcher"] = []
"""Kept, so that a forked child never frees the pinned memory of copies that were under way."""


class Handle:
    """An attachment. It lasts until `close()`, the end of a `with` block or the process's exit."""

    def __init__(self, watcher: "Watcher | None") -> None:
        self._watcher = watcher
        self._monitor: MonitorProcess | None = None
        if watcher:
            handles.append(self)
            self._at_exit = Finalize(None, self.close, exitpriority=0)

    @property
    def name(self) -> str | None:
        """The run's name, or None while this process publishes nothing."""
        sender = self._watcher and self._watcher.session.channel.sender
        return sender.run if sender else None

    @property
    def watched(self) -> bool:
        """Whether a monitor is listening. While none is, nothing is captured."""
        return self._watcher is not None and self._watcher.session.channel.watched

    @property
    def latest(self) -> dict[str, Any]:
        """With `record`, the numbers of the newest reading, as `wandb.log` takes them."""
        return self._monitor.latest if self._monitor else {}

    def wait(self, timeout: float | None = None) -> bool:
        """Block until a monitor is listening, and say whether one came within `timeout` seconds."""
        return self._watcher is not None and self._watcher.session.channel.wait(timeout)

    def log(self, *, step: Any = None, **scalars: Any) -> None:
        """Put numbers on the cycle that has just ended. Tensors need no `.item()`."""
        if self._watcher:
            self._watcher.end_open_cycles()
            self._watcher.progress.log({"step": step, **scalars})

    def close(self) -> None:
        """Stop watching, and tell the monitors that the run has ended."""
        watcher, self._watcher = self._watcher, None
        if watcher:
            self._at_exit.cancel()
            handles.remove(self)
            watcher.close()
            if self._monitor:
                self._monitor.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        if self.name is None:
            return "<phi-monitor: not publishing>"
        return f"<phi-monitor: run {self.name!r}, {'watched' if self.watched else 'not watched'}>"

    def _is_replaced_by(self, model: Module | None, name: str | None) -> bool:
        """A notebook cell that is run twice, or a launched program that attaches, is one run."""
        assert self._watcher
        only = self._watcher.only
        if name is not None and name == self.name:
            return True
        if only is None:
            return model is None or bool(discovery.launcher())
        return only.model() is None or only.model() is model


def attach(
    model: Module | None = None,
    *,
    tokenizer: Any = None,
    name: str | None = None,
    groups: Groups | None = None,
    probe: Any = None,
    record: str | os.PathLike[str] | None = None,
    resume: bool = False,
    force: bool = False,
    max_size: str | None = None,
    **settings: Any,
) -> Handle:
    """Publish a model's attention to `phi-monitor watch`, leaving the model as it is.

    Args:
        model: The model to watch. With None, every model in the process.
        tokenizer: For token text: anything with `decode`, a function or list from id to text, or
            the name of a model on disk. A Hugging Face model's is usually found without it.
        name: The run's name. By default, the program's.
        groups: For cross-modal Φ, a label for each position (the last label serves for the rest),
            or a function of the position and the token id.
        probe: Also measure the effective information of the model's layers.
        record: Start a monitor process that records to this file, and ends with the attachment.
        resume: Continue that recording if it exists.
        force: Overwrite it.
        max_size: The most that it may take, such as "500MB".
        settings: Those of `config.yaml`, such as `window`, `layers`, `every` and `budget`.

    A bad argument raises a `MonitorError`. A fault in the surroundings, such as a broken config
    file, gives one warning and a handle that does nothing.
    """
    if model is not None and not isinstance(model, Module):
        raise InputError(f"`model` must be a torch.nn.Module, not {type(model).__name__}")
    if probe not in (None, False) and model is None:
        raise InputError("`probe` needs the model to probe: attach(model, probe=...)")
    if record is None and (resume or force or max_size):
        raise InputError("`resume`, `force` and `max_size` need a file: attach(model, record=...)")
    overrides = {"name": name, **settings}
    with_overrides(Settings(), overrides)
    groups = check_groups(groups)
    decode = None if tokenizer is None else token_decoder(tokenizer)
    try:
        watcher = _open(model, load_settings(overrides=overrides), name, decode, groups)
    except (MonitorError, OSError) as error:
        warn(f"nothing is attached, and the model runs on. {error}")
        return Handle(None)
    handle, session = Handle(watcher), watcher.session
    try:
        if record is not None:
            session.channel.open()
        if probe not in (None, False) and session.channel.sender:
            prober = import_module("monitor.producer.probe.prober").Prober
            session.probe = prober(model, probe, session.channel.sender)
        if record is not None and session.channel.sender and stream_prefix() in ("", "rank0/"):
            flags = [f"--record={os.fspath(record)}", *["--resume"] * resume, *["--force"] * force]
            flags += [f"--max-size={max_size}"] if max_size else []
            handle._monitor = MonitorProcess(session.channel, flags)
    except BaseException:
        handle.close()
        raise
    return handle


def _open(
    model: Module | None,
    settings: Settings,
    name: str | None,
    decode: TokenDecoder | None,
    groups: Groups | None,
) -> "Watcher":
    try:
        from monitor.producer.sources.pytorch.watcher import Watcher
    except (AttributeError, ImportError, TypeError) as error:  # From `private`, which checks.
        raise MonitorError(
            f"torch {torch.__version__} lacks a private name that attach() needs ({error}). "
            "Use torch 2.6 to 2.14, or publish the maps with monitor.Publisher"
        ) from None
    for earlier in list(handles):
        if earlier._is_replaced_by(model, name):
            earlier.close()
    if decode is None and settings.tokenizer:
        try:
            decode = token_decoder(settings.tokenizer)
        except InputError as error:
            warn(str(error))
    session = Session(settings)
    # Under a launcher every process attaches, and only those that run a model are runs.
    if model is not None or not discovery.launcher():
        session.channel.open()
    return Watcher(session, model, decode, groups)


def _after_fork() -> None:
    """The parent's runs stay the parent's. One that has not begun may yet begin here."""
    for handle in list(handles):
        if (watcher := handle._watcher) and watcher.session.channel.sender:
            handle._watcher = None
            handles.remove(handle)
            watcher.detach()
            _inherited.append(watcher)


os.register_at_fork(after_in_child=_after_fork)
