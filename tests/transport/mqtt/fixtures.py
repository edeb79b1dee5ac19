"""Brokers, outputs and watchers, for the tests on both sides of MQTT."""

import contextlib

import pytest

from monitor.config import load_settings
from monitor.outputs.mqtt.output import MqttOutput
from monitor.transport.mqtt.source import MqttSource
from tests.transport.mqtt.brokers import BrokerProcess, Spy, Watcher


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def new_broker(tmp_path, cleanup):
    """Makes a broker, not yet started."""

    def make(**options):
        broker = BrokerProcess(tmp_path, **options)
        cleanup.callback(broker.kill)
        return broker

    return make


@pytest.fixture
def broker(new_broker):
    return new_broker().start()


@pytest.fixture
def told():
    """The events that outputs have emitted."""
    return []


@pytest.fixture
def publish(cleanup, told):
    def make(url, **mqtt):
        output = MqttOutput(_settings(url=url, **mqtt), told.append)
        return cleanup.enter_context(contextlib.closing(output))

    return make


@pytest.fixture
def watch(cleanup):
    def make(url, **mqtt):
        source = MqttSource(url, _settings(**mqtt))
        return Watcher(cleanup.enter_context(contextlib.closing(source)))

    return make


@pytest.fixture
def spy(cleanup):
    return lambda broker: cleanup.enter_context(contextlib.closing(Spy(broker)))


def _settings(**mqtt):
    return load_settings(overrides={f"mqtt.{key}": value for key, value in mqtt.items()})
