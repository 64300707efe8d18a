"""Building FinHEAR's knowledge base, and reading its file."""

import io
import json
import re

import pytest
from helpers import FIXTURES
from published_helpers import MODEL, Scripted, run
from pypdf import PdfWriter

import retail_audit as ra
from retail_audit.core.model import Reply
from retail_audit.knowledge.passages import PASSAGE_CHARS, read_passages, split
from retail_audit.policies.agents.finhear_knowledge import STARTER, read_knowledge


def pdf(text):
    stream = f"BT /F1 12 Tf 20 700 Td ({text}) Tj ET"
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        "<< /Type /Pages /Kids [3 0 R] /Count 1 >>",
        "<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] /Contents 4 0 R /Resources <</Font <</F1 5 0 R>>>> >>",
        f"<< /Length {len(stream)} >>\nstream\n{stream}\nendstream",
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>",
    ]
    body, places = "%PDF-1.4\n", ""
    for number, content in enumerate(objects, start=1):
        places += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{content}\nendobj\n"
    table = f"xref\n0 6\n0000000000 65535 f \n{places}trailer\n<< /Size 6 /Root 1 0 R >>"
    return f"{body}{table}\nstartxref\n{len(body)}\n%%EOF".encode()


@pytest.fixture
def texts(tmp_path):
    files = {
        "value/letter.TXT": "Buy what is\r\ncheap. PLANTtxt".encode("utf-16"),
        "value/notes.md": b"---\ntitle: Notes\n---\nKeep a margin. PLANTmd",
        "macro/talk.html": b'<meta charset="latin-1"><script>x()</script><p>Caf\xe9 <b>r</b>ates</p><p>PLANThtml</p>',
        "book.pdf": pdf("Cut your losses. PLANTpdf"),
        "scan.pdf": pdf(""),
        "cover.png": b"\x89PNG",
        ".hidden/junk.txt": b"\xff\x00",
    }
    for name, content in files.items():
        (path := tmp_path / "texts" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return tmp_path / "texts"


def test_a_pdf_that_only_forbids_copying_is_read(tmp_path):
    writer = PdfWriter(clone_from=io.BytesIO(pdf("Cut your losses.")))
    writer.encrypt("", "owner", algorithm="AES-128")
    writer.write(tmp_path / "locked.pdf")
    assert [passage.text for passage in read_passages(tmp_path)] == ["Cut your losses."]


def test_each_kind_of_file_gives_its_prose(texts):
    assert dict(read_passages(texts)) == {
        "book.pdf": "Cut your losses. PLANTpdf",
        "macro/talk.html": "Café rates PLANThtml",
        "value/letter.TXT": "Buy what is cheap. PLANTtxt",
        "value/notes.md": "Keep a margin. PLANTmd",
    }


@pytest.mark.parametrize("text", ["A fair price is enough. " * 300, "价格很低。" * 900, "x" * 5000])
def test_passages_lose_nothing_and_end_with_a_sentence(text):
    parts = list(split(text))
    assert "".join(parts).replace(" ", "") == text.replace(" ", "")
    assert all(len(part) <= PASSAGE_CHARS and part[-1] == text.strip()[-1] for part in parts)


def test_the_command_builds_a_base_that_finhear_retrieves_from(cli, tmp_path, monkeypatch, texts):
    def read(prompt):
        return Reply("?") if "PLANTmd" in prompt else {"useful": "no" if "PLANTpdf" in prompt else "yes"}

    Scripted(monkeypatch, knowledge=read, event={"situation": "PLANThtml"})
    said = cli("knowledge", texts, "--model", MODEL, "--out", "base.json").stderr
    assert all(
        part in said for part in ("cover.png", "scan.pdf", "1 for 'no advice in it'", "1 for 'not in the schema'")
    )
    entries = read_knowledge(tmp_path / "base.json")
    assert [(one.style, one.source) for one in entries] == [("macro", "macro/talk.html"), ("value", "value/letter.TXT")]
    [record] = run(tmp_path / "run", "finhear", 1, args={"knowledge": "base.json"})
    assert record["state"]["found"][0][0]["text"] == entries[0].knowledge
    assert "already exists" in cli("knowledge", texts, "--model", MODEL, "--out", "base.json", status=2).stderr


def test_a_stopped_build_repeats_no_call(tmp_path, monkeypatch, texts):
    def read(prompt):
        if len(model.requests) == 3:
            raise ra.RunStopped("Killed.")
        return {"useful": "yes"}

    model, how = Scripted(monkeypatch, knowledge=read), {"model": MODEL, "backend": ra.BackendSettings(batch_size=1)}
    with pytest.raises(ra.RunStopped):
        ra.build_knowledge(texts, tmp_path / "out" / "base.json", **how)
    built = ra.build_knowledge(texts, tmp_path / "out" / "base.json", style="mine", **how)
    assert [re.search(r"PLANT(\w+)", prompt)[1] for prompt in model.prompts()] == ["pdf", "html", "txt", "txt", "md"]
    assert {one.style for one in read_knowledge(built)} == {"mine"} and list(built.parent.iterdir()) == [built]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.pdf", b"%PDF-1.4 torn", "as a PDF"),
        ("a.txt", b"caf\xe9", "not UTF-8"),
        ("a.txt", b" ", "no text to read"),
        ("a.html", b"<p>x</p><![ endif ]>", "not valid HTML"),
    ],
)
def test_unreadable_texts_are_named_before_any_call(cli, tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    assert message in cli("knowledge", name, "--model", "openai:none", "--out", "base.json", status=2).stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": "other"}, "not a knowledge base"),
        ({"version": 2}, "Upgrade"),
        ({"entries": []}, "no list"),
        ({"entries": [{"query": "a", "knowledge": "b"}, {"query": 3}]}, 'entry 2 has the "query" 3'),
    ],
)
def test_a_damaged_base_is_refused(tmp_path, change, message):
    (tmp_path / "base.json").write_text(json.dumps(json.loads(STARTER.read_text()) | change))
    with pytest.raises(ra.InputError, match=message):
        read_knowledge(tmp_path / "base.json")


def test_the_stored_format_and_the_starter_base_open():
    assert read_knowledge(FIXTURES / "agents-v1" / "knowledge.json")[0].style == "value"
    starter = read_knowledge(STARTER)
    assert {one.style for one in starter} == {"value", "macro", "growth", "deep-value"}
    assert {one.source for one in starter} == {"model-written"}
