"""Records that a consumer might give its outputs."""

import numpy as np

from monitor.records import (
    BindingToken,
    Detail,
    HeadMove,
    Level,
    Scalars,
    Transition,
)
from monitor.signals import SIGNALS
from tests.support import make_reading

SECRET = "confidential"


def make_transition(cycle=0, token=SECRET, **stamp):
    return Transition(
        **make_reading(cycle, **stamp).stamp(),
        before=Level.MODERATE,
        after=Level.FULL,
        phi_ema=0.55,
        heads=(HeadMove(layer=0, head=1, phi=0.6, change=0.2),),
        tokens=(BindingToken(position=2, text=token, weight=0.5),),
    )


def make_scalars(cycle, step=None, **values):
    return Scalars(**make_reading(cycle).stamp(), step=step, values=values)


def make_detail(heads=2):
    return Detail(
        layers=("layer0",),
        heads=(heads,),
        per_head=dict.fromkeys(SIGNALS, np.linspace(0, 1, heads, dtype="f4")),
        per_layer=np.array([0.5], dtype="f4"),
        start=0,
        side=np.array([True, False]),
        binding=np.array([0.25, np.nan], dtype="f4"),
        tokens=("the", SECRET),
    )
