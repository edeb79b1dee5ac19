"""The child process of `phi-monitor demo`. Its one argument is a `Job`, as JSON.

Imports of torch wait until they are needed, so that progress shows from the first moment.
"""

import time
from collections.abc import Callable

import monitor
from monitor.config import DECODER_WINDOW, load_settings
from monitor.demo.job import TOKENS_PAST_WINDOW, TRAINING_STEPS, Job
from monitor.tether import run_child

CYCLES_A_SECOND = 8


def run_training(job: Job) -> None:
    print("Loading torch", flush=True)
    import torch

    from monitor.demo.model import ALPHABET, GROWTH, HEADS, CopyModel
    from monitor.demo.training import train

    torch.set_num_threads(1)  # More only slow a model this small, and the monitor needs a core.
    model, pace = CopyModel(seed=job.seed), pacer(job)
    steps = job.steps or TRAINING_STEPS
    print(f"Training two attention layers to copy a repeated phrase, for {steps} steps", flush=True)
    with monitor.attach(model, tokenizer=ALPHABET) as handle:
        for step, loss in train(model, steps, seed=job.seed):
            handle.log(step=step, loss=loss)
            if step % 50 == 0 or step == steps - 1:
                print(f"step {step:>4}  loss {loss:.2f}", flush=True)
            if step + 1 == job.fault_at:
                layer, head = len(model.layers) - 1, (job.seed + 2) % HEADS
                model.break_head(layer, head)
                said = f"broke L{layer}.H{head} on purpose: scores +{GROWTH:.0%} a step"
                print(f"step {step + 1:>4}  {said}", flush=True)
            pace()


def run_generation(job: Job, name: str) -> None:
    from tqdm import tqdm

    layout = "{desc}: {percentage:3.0f}%|{bar}| {n}/{total} [{elapsed}]"
    with tqdm(desc=f"Preparing {name}", total=4, mininterval=0, bar_format=layout) as bar:
        import torch

        bar.update()
        from monitor.demo import generation

        bar.update()
        config = generation.load_config(name)
        bar.update()
        tokenizer = generation.load_tokenizer(name)
        bar.update()
    inputs = tokenizer(job.prompt, return_tensors="pt", return_token_type_ids=False, verbose=False)
    default = (load_settings().window or DECODER_WINDOW) + TOKENS_PAST_WINDOW
    steps = generation.fit_steps(config, inputs.input_ids.shape[1], job.steps, default)
    model = generation.load_model(name, config)  # With its own bars, for download and weights.
    torch.manual_seed(job.seed)
    with monitor.attach(model, tokenizer=tokenizer):
        generation.generate(model, tokenizer, inputs, steps, pacer(job))


def pacer(job: Job) -> Callable[[], None]:
    """A function that returns no sooner than one cycle's time after it last did."""
    last = 0.0

    def pace() -> None:
        nonlocal last
        if job.paced:
            time.sleep(max(0.0, last + 1 / CYCLES_A_SECOND - time.monotonic()))
            last = time.monotonic()

    return pace


def run(job: Job) -> None:
    if job.model is None:
        run_training(job)
    else:
        run_generation(job, job.model)


if __name__ == "__main__":
    run_child(run, Job)
