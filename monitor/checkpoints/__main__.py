"""The child process of `phi-monitor measure`. Its one argument is a `ReadingJob`, as JSON."""

from pathlib import Path

from monitor.checkpoints.job import ReadingJob
from monitor.config import load_settings
from monitor.tether import run_child


def read_with_each(job: ReadingJob) -> None:
    # Imported here, so that the process is already tied to its parent while torch loads.
    from monitor import pretrained
    from monitor.checkpoints.reading import prepare, read

    pretrained.quieten()
    text, settings = Path(job.text_file).read_text("utf-8"), load_settings()
    for prepared in [prepare(checkpoint, settings.tokenizer) for checkpoint in job.checkpoints]:
        read(prepared, text, job, settings)


if __name__ == "__main__":
    run_child(read_with_each, ReadingJob)
