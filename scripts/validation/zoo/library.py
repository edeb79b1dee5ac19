"""The zoo's texts, from Debian packages and from Python itself.

The detectors' constants were fixed on `TUNING`. `HELD_OUT` was first read after that.
"""

import argparse
import configparser
import html
import inspect
import re
import struct
import subprocess
import tempfile
import zlib
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import platformdirs

from scripts import corpus

Text = Callable[[], str]


class Library(NamedTuple):
    prose: tuple[Text, Text]
    """Two works by different authors."""
    code: Text
    chat: Text
    languages: tuple[Text, ...]


def unpacked(package: str) -> Path:
    """The files of a Debian package, fetched with `apt-get download` the first time."""
    folder = platformdirs.user_cache_path("phi-monitor") / "texts" / package
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as scratch:
            subprocess.run(["apt-get", "download", "-qq", package], cwd=scratch, check=True)
            subprocess.run(["dpkg", "-x", *Path(scratch).glob("*.deb"), folder], check=True)
    return folder


def paragraphs(pages: list[Path]) -> str:
    """The running paragraphs of some HTML pages."""
    found = (p for page in pages for p in re.findall(r"<p>(.*?)</p>", page.read_text(), re.S))
    plain = (_plain(paragraph) for paragraph in found)
    return "\n\n".join(paragraph for paragraph in plain if len(paragraph.encode()) > 300)


def _plain(markup: str) -> str:
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup)).split())


@cache
def novel(title: str) -> str:
    """One of Jane Austen's, from R's data file: a zlib stream of serialised lines for each."""
    data = next(unpacked("r-cran-janeaustenr").rglob("Rdata.rdb")).read_bytes()
    while data:
        stream = zlib.decompressobj()
        book, data = stream.decompress(data[4:]), stream.unused_data
        lines = [
            book[match.end() : match.end() + struct.unpack(">I", match[1])[0]].decode()
            for match in re.finditer(rb"\x00[\x00\x04][\x00\x80]\x09(\x00\x00\x00.)", book, re.S)
        ]
        if lines[0].lower() == title.lower():
            parts = "\n".join(lines).replace("_", "").split("\n\n")
            return "\n\n".join(" ".join(part.split()) for part in parts if len(part) > 40)
    raise LookupError(f"r-cran-janeaustenr has no novel called {title}")


@cache
def essay() -> str:
    """Section B of An Anarchist FAQ."""
    return paragraphs(sorted(unpacked("anarchism").rglob("secB[1-7].html")))


@cache
def history(language: str) -> str:
    """A Brief History of Debian, in one of its translations."""
    return paragraphs(sorted(unpacked("debian-history").rglob(f"[dir]*.{language}.html")))


def _turns(exchanges: list[tuple[str, str]]) -> str:
    return "".join(f"User: {ask}\n\nAssistant: {answer.strip()}\n\n" for ask, answer in exchanges)


@cache
def perl_chat() -> str:
    """The questions and answers of the Perl FAQ, set as a chat."""
    pages = sorted(unpacked("perl-doc").rglob("perlfaq[1-5].pod"))
    text = re.sub(r"\b[BCILF]<([^<>]*)>", r"\1", "".join(page.read_text() for page in pages))
    return _turns(re.findall(r"^=head2 (.*?\?)\n(.*?)(?=^=)", text, re.S | re.M))


@cache
def debian_chat() -> str:
    """The questions and answers of the Debian FAQ, set as a chat."""
    text = "".join(page.read_text() for page in sorted(unpacked("debian-faq").rglob("*.en.html")))
    sections = re.findall(r"<h2 [^\n]*?\d\.\s([^<]*\?)</h2>(.*?)(?=<h[123])", text, re.S)
    return _turns([(_plain(ask), _plain(answer)) for ask, answer in sections])


def other_code() -> str:
    return "\n".join(inspect.getsource(module) for module in (argparse, configparser))


TUNING = Library(
    prose=(partial(novel, "Emma"), corpus.prose),
    code=corpus.code,
    chat=perl_chat,
    languages=tuple(partial(history, language) for language in ("de", "es", "ru")),
)
HELD_OUT = Library(
    prose=(partial(novel, "Persuasion"), essay),
    code=other_code,
    chat=debian_chat,
    languages=tuple(partial(history, language) for language in ("fr", "it", "ja")),
)
