"""`monitor.phi` beside the published implementation, on the same real maps and one thread."""

import statistics
from collections.abc import Iterator

import torch
from matplotlib import cbook
from PIL import Image
from transformers import AutoModel

import monitor
from monitor.measures.attention.heads import head_measures
from scripts import corpus
from scripts.benchmarks.harness import Row, seconds

MIP_TARGETS = {64: 50, 128: 20, 256: 8}
NCT_TARGETS = {64: 8, 256: 2}


def ours(windows, method="mip") -> float:
    return statistics.mean(seconds(lambda w=w: monitor.phi(w, method), repeat=5) for w in windows)


def theirs(windows) -> float:
    peer = corpus.peer()
    return statistics.mean(seconds(lambda w=w: peer(w[None]), repeat=2) for w in windows)


def ratio(what: str, mine: float, peer: float, target: float | None) -> Row:
    note = f"{1e3 * mine:.3g} ms against {1e3 * peer:,.0f} ms"
    return Row(what, peer / mine, "×", at_least=target, note=note)


@torch.no_grad()
def vit_maps() -> torch.Tensor:
    """[144, 197, 197] on the photograph that ships with matplotlib."""
    with cbook.get_sample_data("grace_hopper.jpg") as file:
        image = bytearray(Image.open(file).resize((224, 224)).tobytes())
    pixels = torch.frombuffer(image, dtype=torch.uint8).view(1, 224, 224, 3) / 127.5 - 1
    model = AutoModel.from_pretrained(corpus.VIT, attn_implementation="eager")
    return torch.cat(model(pixels.permute(0, 3, 1, 2), output_attentions=True).attentions, 1)[0]


def run() -> Iterator[Row]:
    torch.set_num_threads(1)
    for length in 16, 64, 128, 256, 1024:
        windows = corpus.prose_maps(corpus.GPT2, length, 3 if length < 1024 else 1)
        peer, what = theirs(windows), f"GPT-2, {length:,} tokens"
        yield ratio(f"`mip`, {what}", ours(windows), peer, MIP_TARGETS.get(length))
        if length in NCT_TARGETS:
            yield ratio(f"`nct`, {what}", ours(windows, "nct"), peer, NCT_TARGETS[length])
    image = vit_maps()
    for length, target in MIP_TARGETS.items():
        windows = corpus.prose_maps(corpus.BERT, length, 2)
        yield ratio(f"`mip`, BERT, {length} tokens", ours(windows), theirs(windows), target / 2)
    for length in 64, 128, 197:
        windows = [image[:, :length, :length].contiguous()]
        target = MIP_TARGETS.get(length, MIP_TARGETS[256]) / 2
        yield ratio(f"`mip`, ViT, {length} tokens", ours(windows), theirs(windows), target)

    windows = corpus.prose_maps(corpus.GPT2, 64, 10)
    one = ours(windows)
    yield Row("`mip`, ten times the heads", ours([torch.cat(windows)]) / one, "× the time", 11)
    extra = seconds(lambda: head_measures(windows[0], windows[0][:, :, 0]), repeat=50)
    yield Row("The other per-head measures", 100 * extra / one, "% of Φ's time", 100 / 3)
