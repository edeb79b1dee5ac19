"""`invalid_frame`: why a frame was not measured and, for NaN, where it first shows."""

import numpy as np

from monitor.consumer.diagnoses import places
from monitor.records import Event, Frame


def invalid_frame(frame: Frame, cause: str) -> Event:
    message = f"cycle {frame.cycle} was not measured: "
    spoilt = np.any([np.isnan(block.rows).any((1, 2)) for block in frame.blocks], axis=0)
    if not spoilt.any() or spoilt.shape != (sum(frame.heads),):
        return places.located(frame, "invalid_frame", message + cause, "error")
    # NaN spreads to every later layer, so only the first says where it came from.
    layers = places.layer_of(frame.heads)
    layer = int(layers[spoilt.argmax()])
    first = np.flatnonzero(spoilt & (layers == layer))[: places.MOST_HEADS].tolist()
    heads = [places.head_change(frame, index, "window_mass", None) for index in first]
    message += (
        f"the attention holds NaN, first in {places.name_of(heads[0])}, so it arose there or just "
        "before. Usual causes: a model that has diverged, overflow in float16, a row that is "
        "wholly masked, or padding that was left in."
    )
    return places.located(frame, "invalid_frame", message, "error", layer=layer, heads=heads)
