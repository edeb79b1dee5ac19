from tests.transport.mqtt.fixtures import *  # noqa: F403
