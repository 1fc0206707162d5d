"""The Markdown files: their links lead somewhere, and their examples run."""

import re
import shlex
import shutil
from glob import glob
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from typer.testing import CliRunner

import kmbackend as kmb
from kmbackend.cli.app import app

ROOT = Path(__file__).parents[1]
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = [*MANUAL, ROOT / "CHANGELOG.md", *ROOT.glob("data/**/*.md"), *ROOT.glob("tests/**/*.md")]
# Examples that need a card, a cluster or PyTorch, which have tests of their own.
NEEDS_MORE = re.compile(r"cupy|device[ =]\"?gpu|tcp://|--workers|torch|--embed|faiss")


def page_name(page):
    return page.relative_to(ROOT).as_posix()


def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text("utf-8"))


def anchors(page):
    """As GitHub makes them from the headings."""
    found = tokens(page)
    titles = [found[i + 1].content for i, token in enumerate(found) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def broken_links(page):
    inline = [child for token in tokens(page) for child in token.children or []]
    links = [token.attrGet("href") or token.attrGet("src") for token in inline if token.type in ("link_open", "image")]
    broken = []
    for link in links:
        parts = urlsplit(link)
        if parts.scheme:
            continue
        target = page.parent / (parts.path or page.name)
        if not target.exists() or (parts.fragment and parts.fragment not in anchors(target)):
            broken.append(link)
    return broken


def examples(page):
    """Each Python block and each `kmb` command, in order, with its language."""
    found = []
    for token in tokens(page):
        if token.info == "python":
            found.append(("python", token.content))
        elif token.info in ("sh", "console"):
            commands = re.findall(r"^(?:\$ )?kmb (.*)", token.content, re.MULTILINE)
            found.extend(("kmb", command) for command in commands)
    return [(language, code) for language, code in found if not NEEDS_MORE.search(code)]


def run_kmb(command):
    words = shlex.split(command, comments=True)
    arguments = [argument for word in words for argument in sorted(glob(word)) or [word]]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, f"kmb {command}: {result.stderr}"


@pytest.fixture
def variables(tmp_path, monkeypatch):
    """Makes the files that the examples name, in an empty folder, and returns the variables that they take as given."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("kmbackend.report.folder.DPI", 20)
    y = np.arange(120) % 3
    X = 9 * np.eye(3, 101)[y] + np.random.default_rng(0).normal(size=(120, 101))
    for name in ("embeddings.npy", "next.npy", "next-week.npy"):
        np.save(name, X)
    np.save("vectors.npy", np.random.default_rng(0).random((16_384, 2), np.float32))
    for name in ("ids.txt", "next-ids.txt"):
        Path(name).write_text("".join(f"row-{i}\n" for i in range(len(X))))
    np.savetxt("classes.txt", y, "%d")

    table = pd.DataFrame(X[:, :3], columns=["age", "visits", "spend"])
    table.to_csv("customers.csv", index=False)
    table.to_csv("next-week.csv", index=False)
    Path("shards").mkdir()
    for part in (0, 1):
        np.save(f"shards/{part}.npy", X[part::2])
        table[part::2].to_parquet(f"shards/{part}.parquet", index=False)

    shutil.copytree(ROOT / "data", "data")
    shutil.copytree(ROOT / "data/words", ".", dirs_exist_ok=True)
    pd.read_csv("data/tickets.csv").rename(columns={"text": "body"}).to_csv("tickets.csv", index=False)
    shutil.copy("tickets.csv", "new-tickets.csv")
    pd.read_csv("tickets.csv")[:30].assign(embedding=list(X[:30])).to_parquet("embedded.parquet")
    return {"kmb": kmb, "np": np, "X": X, "y": y, "labels": y, "new_rows": X[:5], "paths": sorted(glob("shards/*.npy"))}


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_every_link_leads_somewhere(page):
    assert broken_links(page) == []


def test_a_broken_link_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# The `k` (large)\n\n[a](#the-k-large) [b](page.md#small)\n\n| A |\n|---|\n| ![c](gone.png) |\n")
    assert broken_links(page) == ["page.md#small", "gone.png"]


def test_the_design_names_only_files_and_classes_that_exist():
    design = (ROOT / "docs/design.md").read_text("utf-8")
    files = [path for folder in ("kmbackend", "scripts") for path in (ROOT / folder).rglob("*")]
    names = re.findall(r"`([\w/]+\.(?:py|cu))`", design)
    assert names
    assert [name for name in names if not any(path.match(name) for path in files)] == []
    code = "".join(path.read_text("utf-8") for path in files if path.suffix == ".py")
    classes = re.findall(r"`([A-Z][a-z]\w+)[`.]", design)
    assert classes
    assert [name for name in classes if not re.search(rf"\bclass {name}\b", code)] == []


def test_nothing_tells_users_to_install_the_project_from_an_index():
    files = [*PAGES, *ROOT.glob("kmbackend/**/*.py")]
    assert [page_name(file) for file in files if re.search(r"pip install \W?kmbackend", file.read_text("utf-8"))] == []


def test_the_readme_lists_every_page():
    readme = MANUAL[0].read_text("utf-8")
    assert [page.name for page in MANUAL[1:] if f"({page_name(page)})" not in readme] == []


@pytest.mark.parametrize("page", [page for page in MANUAL if examples(page)], ids=page_name)
def test_the_examples_run(page, variables):
    if page.name == "model-format.md":
        run_kmb("fit customers.csv --k 3 --out out")
    for language, code in examples(page):
        if language == "python":
            exec(compile(code, str(page), "exec"), variables)
        else:
            run_kmb(code)
