import html
import os
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.image import imread
from scipy.spatial.distance import pdist

import kmbackend as kmb
from kmbackend.io import Dataset, prepare
from kmbackend.report import Findings, page, write_results

MARKUP = "<script>document.title='ran'</script><img src=x> \" onload=\"x =1+1 [red] $x$ {{ 7 * 7 }}"
BROAD = ["bank", "farm", "music", "sport", "travel"]
TOPICS = ["printer paper jam", "invoice refund charge", "password login reset"]


@pytest.fixture(scope="module")
def findings():
    texts = [f"{topic} {n}0 {MARKUP}" for topic in TOPICS for n in range(4)]
    classes = np.array(["<b>print"] * 4 + ["money"] * 5 + ["access"] * 3)
    dataset = Dataset(texts, "text", [f'"><i>{n}' for n in range(12)], classes, name="/home/anna/<u>tickets.csv")
    prepared = prepare(dataset)
    result = kmb.sweep(prepared.rows, [2, 3, 4], classes, metric="cosine", n_init=2)
    return Findings.of(dataset, prepared, result, {"seed": 0, "text_column": ["<s>body"]})


@pytest.fixture(scope="module")
def report(findings, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    write_results(findings, folder)
    return folder / "report.html"


def text_of(source, section):
    inside = re.search(rf'<section id="{section}".*?</section>', source, re.DOTALL)[0]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", inside)).split())


def test_the_page_holds_the_findings(findings, report):
    source = report.read_text("utf-8")
    summary = text_of(source, "summary")
    assert summary.startswith("12 documents, sorted into 3 clusters.")
    assert all(name in summary for name in findings.names)
    assert findings.reason in text_of(source, "sweep")
    assert not re.search(
        r"silhouette|k-means|\bk\b|F1|cosine", source.partition("<body>")[2].partition('id="sweep"')[0], re.I
    )
    assert source.count("<article") == 3
    assert source.count('<circle class="c') == 12
    assert all(word in text_of(source, "clusters") for topic in TOPICS for word in topic.split())
    assert "<b>print 4 0 0 4 access 0 3 0 3 money 0 1 4 5" in text_of(source, "contingency")
    assert "--seed 0 --text-column <s>body" in text_of(source, "options")


def test_the_page_is_one_file_that_names_no_folder(report):
    source = report.read_text("utf-8")
    assert all(link.startswith(("#", "data:")) for link in re.findall(r'(?:src|href)="([^"]*)"', source))
    assert "/home/anna" not in source


def test_what_is_left_out_is_said(findings, monkeypatch):
    for limit in ("MAX_CARDS", "MAX_HEAT_CLASSES"):
        monkeypatch.setattr(page, limit, 2)
    source = page.render_page(findings, b"")
    assert "The 2 largest of 3 clusters" in text_of(source, "clusters")
    assert "Only the largest" in text_of(source, "contingency")


def many_topics(k, **options):
    """30 topics under 5 broad ones. Each document has a word of its own."""
    texts = [f"{BROAD[t % 5]} {BROAD[t % 5]}ish fine{t} narrow{t} secret{t}x{n}" for t in range(30) for n in range(12)]
    return kmb.cluster(texts, k, examples=1, **options)


def test_cards_show_the_words_of_html_documents():
    head = "<html><head><style>" + "p {margin: 0} " * 30 + "</style></head>"
    texts = [f"{head}<p>{topic} &amp; more{n}</p>" for topic in ("lost card", "new address") for n in range(4)]
    cards = text_of(page.render_page(kmb.cluster(texts, 2).findings, b""), "clusters")
    assert "margin" not in cards
    assert all(f"lost card & more{n}" in cards for n in range(4))


def test_the_page_holds_only_the_texts_that_it_shows():
    result = many_topics(30, labels=np.arange(360) % 2)
    source = page.render_page(result.findings, b"")
    shown = re.sub(r"<details>.*?</details>|<svg.*?</svg>|<[^>]*>", " ", source, flags=re.DOTALL)
    assert len(re.findall("secret", source)) == len(re.findall("secret", shown)) == 30


@pytest.mark.parametrize("swept", [False, True])
def test_many_clusters_are_grouped_under_broad_ones(swept):
    findings = many_topics([5, 30] if swept else 30, labels=np.arange(360) // 12).findings
    if swept:
        sweep = replace(findings.chosen, choice=replace(findings.chosen.choice, other_level=5))
        findings = replace(findings, chosen=sweep)
    assert sorted(group.name.split()[0].strip(",") for group in findings.groups) == BROAD
    for group in findings.groups:
        members = [findings.row_text(cluster.members[0].row, 80).split()[0] for cluster in group.clusters]
        assert members == [group.name.split()[0].strip(",")] * 6
    source = page.render_page(findings, b"")
    assert "30 clusters, under 5 broad groups" in text_of(source, "summary")
    assert all(name in text_of(source, "groups") for name in findings.names)
    assert source.count('<g class="mark"') == 5
    assert set(re.findall('href="#(.*?)"', source)) <= set(re.findall('id="(.*?)"', source))


def test_marks_do_not_cover_each_other():
    assert pdist(page._spread(np.full((12, 2), 200.0))).min() > 0.9 * page.MARK_ROOM


def test_chromium_draws_the_page_and_keeps_users_text_as_text(report, tmp_path):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no chromium on PATH")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    flags += ["--dump-dom", f"--screenshot={tmp_path / 'page.png'}", "--window-size=1100,900"]
    dom = subprocess.run(
        [chromium, *flags, report.as_uri()], capture_output=True, check=True, timeout=120
    ).stdout.decode()

    assert "<title>Clusters in &lt;u&gt;tickets.csv</title>" in dom
    assert MARKUP in text_of(dom, "clusters")
    elements = re.findall(r"<(\w+)", re.sub(r'="[^"<]*(<[^"]*)?"(?=[ >])', "", dom))
    assert not {"script", "u", "s"} & set(elements)
    assert elements.count("img") == 1
    pixels = imread(tmp_path / "page.png")[..., :3]
    for colour in page.COLOURS[:3]:
        assert (abs(pixels - to_rgb(colour)).max(axis=2) < 0.01).sum() > 200
