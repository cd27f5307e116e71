"""`files` on a suite: what each target and judge is sent, what is stored, and what is refused."""

import base64
import json
import re
import textwrap

import pytest
from PIL import Image

from digline.cli import main
from tests.support.files import BLUE, PDF, RED, make_png
from tests.support.models import ModelServer, stay_on_loopback
from tests.support.server import Reply, Server

PNG = make_png(RED)
TERMS = 'Refunds take "nine" days.\nCafé vouchers never expire.'
GRADE = '{"reason": "It fits.", "score": 1}'
PRICE = "pricing = { input_per_mtok = 1, output_per_mtok = 1 }"
JUDGED = """
[[assertions]]
type = "llm_rubric"
rubric = "Is it right?"
judge = "{}"
threshold = 0.5
tolerance = 0.1
"""


def encode(data):
    return base64.b64encode(data).decode()


PNG_URL = f"data:image/png;base64,{encode(PNG)}"
PDF_URL = f"data:application/pdf;base64,{encode(PDF)}"


@pytest.fixture
def models(monkeypatch):
    stay_on_loopback(monkeypatch)
    with ModelServer(lambda asked: GRADE if "You assess" in (asked.system or "") else "ok") as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server


def write_files(project):
    (project.path / "cat.png").write_bytes(PNG)
    (project.path / "bill.pdf").write_bytes(PDF)
    (project.path / "terms.txt").write_bytes(f"{TERMS}\n".encode())


def write_suite(project, target, cases, files=("scan",), more=""):
    write_files(project)
    project.write("cases.json", json.dumps(cases))
    project.write(
        "suite.toml",
        '[suite]\ntenant = "acme"\nenvironment = "dev"\nname = "desk"\ncases = "cases.json"\nsamples = 1\n'
        f"files = {json.dumps(files)}\n[target]\n{target}\n"
        f'[[assertions]]\ntype = "contains"\nneedle = "ok"\n{more}',
    )


def write_prompt_suite(project, provider="openai/m", prompt="Read {scan} aloud.", scan="cat.png", **more):
    project.write("prompt.txt", prompt)
    target = f'type = "provider"\nprovider = "{provider}"\nprompt_file = "prompt.txt"\n{PRICE}\n'
    cases = more.pop("cases", [{"id": "a", "vars": {"scan": scan}}])
    write_suite(project, target + more.pop("target", ""), cases, **more)


def get_content(asked, place=-1):
    return (asked.body.get("messages") or asked.body["input"])[place]["content"]


def judged(models):
    return [asked for asked in models.asked if "You assess" in (asked.system or "")]


def source(kind, data):
    return {"type": "base64", "media_type": kind, "data": encode(data)}


FORMS = {
    "chat": (
        {"type": "image_url", "image_url": {"url": PNG_URL}},
        {"type": "text", "text": " and "},
        {"type": "file", "file": {"filename": "document.pdf", "file_data": PDF_URL}},
    ),
    "responses": (
        {"type": "input_image", "image_url": PNG_URL, "detail": "auto"},
        {"type": "input_text", "text": " and "},
        {"type": "input_file", "filename": "document.pdf", "file_data": PDF_URL},
    ),
    "anthropic": (
        {"type": "image", "source": source("image/png", PNG)},
        {"type": "text", "text": " and "},
        {"type": "document", "source": source("application/pdf", PDF)},
    ),
    "bedrock": (
        {"image": {"format": "png", "source": {"bytes": encode(PNG)}}},
        {"text": " and "},
        {"document": {"format": "pdf", "name": "document 2", "source": {"bytes": encode(PDF)}}},
    ),
}


@pytest.mark.parametrize("protocol", FORMS)
def test_each_provider_gets_its_own_parts_where_the_prompt_names_them(project, models, protocol):
    provider = f"{protocol if protocol in ('anthropic', 'bedrock') else 'openai'}/m"
    write_prompt_suite(
        project,
        provider,
        "{scan} and {bill}\n",
        cases=[{"id": "a", "vars": {"scan": "cat.png", "bill": "bill.pdf"}}],
        files=["scan", "bill"],
        target='api = "responses"' if protocol == "responses" else "",
        more=JUDGED.format(provider),
    )
    assert project.promote().status == 0
    asked, judge = models.asked
    assert get_content(asked) == list(FORMS[protocol])
    image, _, document = FORMS[judge.protocol]
    assert image in get_content(judge) and document in get_content(judge)
    assert "cat.png" not in json.dumps([asked.body, judge.body])


@pytest.mark.parametrize(
    ("vendor", "part"),
    [
        ("mistral", {"type": "document_url", "document_url": PDF_URL}),
        ("gemini", {"type": "image_url", "image_url": {"url": PDF_URL}}),
        ("openrouter", FORMS["chat"][2]),
    ],
)
def test_a_vendor_gets_a_pdf_in_its_own_form(project, models, vendor, part):
    write_prompt_suite(project, f"{vendor}/m", scan="bill.pdf")
    project.promote()
    assert get_content(models.asked[0])[1] == part


def test_an_image_that_the_prompt_does_not_name_goes_before_it(project, models):
    write_prompt_suite(project, prompt="What is this?", target='system = "Look at {scan}."')
    project.promote()
    [asked] = models.asked
    assert get_content(asked) == [FORMS["chat"][0], {"type": "text", "text": "What is this?"}]
    assert asked.system == "Look at (the attached file)."


def test_a_conversation_keeps_its_image_in_the_first_turn(project, models):
    cases = [{"id": "a", "vars": {"scan": "cat.png"}, "turns": ["What is it?", "Sure?"]}]
    write_prompt_suite(project, prompt="{turn}", cases=cases, more=JUDGED.format("openai/m"))
    assert project.promote().status == 0
    _, second, judge = models.asked
    assert get_content(second, 0)[0] == FORMS["chat"][0]
    assert get_content(second) == "Sure?"
    assert FORMS["chat"][0] in get_content(judge)


def test_text_fills_the_prompt_and_the_judge_reads_it_in_a_replay_too(project, models):
    write_prompt_suite(project, scan="terms.txt", more=JUDGED.format("openai/m"))
    project.promote()
    project.edit("suite.toml", "Is it right?", "Is it true?")
    project.run("--digline-replay")
    asked, *judges = models.asked
    assert asked.prompt == f"Read {TERMS}\n aloud."
    assert [asked.prompt in judge.prompt for judge in judges] == [True, True]


def test_a_column_of_a_table_may_hold_paths_and_blanks(project, models):
    write_prompt_suite(project, prompt="{question}")
    project.write("cases.csv", "id,question,scan\na,What?,cat.png\nb,Why?,\n")
    project.edit("suite.toml", "cases.json", "cases.csv")
    assert project.promote().status == 0
    assert sorted(len(asked.prompt) for asked in models.asked) == [2, len("Why?")]


def test_an_http_body_gets_the_text_or_a_data_url(project, models):
    with Server(lambda request: {"answer": "ok"}) as server:
        body = 'body = { scan = "case.vars.scan", terms = "case.vars.terms" }'
        target = f'type = "http"\nurl = "{server.url}"\noutput_path = "answer"\n{body}'
        cases = [{"id": "a", "vars": {"scan": "cat.png", "terms": "terms.txt"}}]
        write_suite(project, target, cases, ["scan", "terms"], JUDGED.format("openai/m"))
        assert project.promote().status == 0
        assert [request.json for request in server.requests] == [{"scan": PNG_URL, "terms": f"{TERMS}\n"}]
        assert json.dumps(get_content(judged(models)[0])).count(encode(PNG)) == 1
        assert_nothing_holds_content(project)
        project.edit("suite.toml", 'scan = "case.vars.scan", ', "")
        assert "the body would never send `cat.png`. Have it read `case.vars.scan`" in project.run().text


def test_an_error_that_quotes_the_file_is_stored_without_it(project, models):
    write_prompt_suite(project)
    project.promote()
    models.script = lambda asked: Reply({"error": {"message": f"Bad image {PNG_URL} here"}}, status=422)
    assert "Bad image data:image/png;base64,… here" in project.run().text
    assert_nothing_holds_content(project)


def test_a_function_and_its_judge_get_a_file(project):
    write_files(project)
    target = """
        def target(case):
            scan, terms = case.vars["scan"], case.vars["terms"]
            assert (scan.path, scan.data, scan.text) == (HERE / "cat.png", Path(scan).read_bytes(), None)
            assert (scan.media_type, terms.media_type) == ("image/png", "text/plain")
            assert terms.text.startswith("Refunds")
            return Response("ok", input=f"{terms} {scan.data_url}")

        def looking(prompt):
            assert [file.name for file in prompt.files] == ["cat.png"] and "Café" in prompt
            return JudgeReply(1, "It fits.")
    """
    cases = '[Case("a", {"scan": HERE / "cat.png", "terms": "terms.txt"})]'
    project.suite("rubric(judge=looking)", cases, 'files=["scan", "terms"]', textwrap.dedent(target))
    assert project.promote().status == 0
    assert project.xdist().status == 0
    assert_nothing_holds_content(project)


def assert_nothing_holds_content(project):
    written = [*project.runs(), project.baseline(), *project.path.glob("report.*")]
    assert len(written) > 1
    for path in written:
        for content in (encode(PNG)[20:60], encode(PDF)[20:60], "vouchers never"):
            assert content not in path.read_text(), path


@pytest.mark.parametrize("scan", ["cat.png", "bill.pdf", "terms.txt"])
def test_no_baseline_run_or_json_report_holds_the_content(project, models, scan):
    write_prompt_suite(project, scan=scan, more=JUDGED.format("openai/m"))
    project.promote()
    assert project.run("--digline-report=report.json").status == 0
    assert f"[file {scan} #" in (project.path / "report.json").read_text()
    assert_nothing_holds_content(project)


def test_the_html_report_has_a_thumbnail_unless_it_is_redacted_or_the_image_was_edited(project, models):

    def has_thumbnail():
        return "data:image/" in (project.path / "out.html").read_text()

    write_prompt_suite(project)
    project.xdist("--digline-report=out.html")
    assert has_thumbnail()
    (project.path / "out.html").unlink()
    main(["report", "-o", "out.html"])
    assert has_thumbnail()
    (project.path / "cat.png").write_bytes(make_png(BLUE))
    main(["report", "-o", "out.html"])
    assert not has_thumbnail()
    project.run("--digline-report=out.html", "--digline-redact")
    assert not has_thumbnail() and "cat.png" not in (project.path / "out.html").read_text()


def test_an_audit_shows_the_judge_each_marked_answers_files(project, models):
    write_prompt_suite(project, more=JUDGED.format("openai/m"))
    project.write("marks.csv", "scan,output,mark\ncat.png,A cat.,pass\nterms.txt,Ten days.,fail\n")
    main(["audit", "--check", "llm_rubric", "--marks", "marks.csv"])
    text, image = sorted(
        (asked.prompt for asked in models.asked), key=lambda prompt: isinstance(prompt, list)
    )
    assert TERMS in text and FORMS["chat"][0] in image


def test_editing_a_file_edits_its_own_cases_alone(project, models):
    cases = [{"id": "a", "vars": {"scan": "cat.png"}}, {"id": "b", "vars": {"scan": "terms.txt"}}]
    write_prompt_suite(project, cases=cases)
    project.promote()
    (project.path / "terms.txt").write_bytes(f"{TERMS}\n".replace("\n", "\r\n").encode())
    assert project.run("--digline-strict").status == 0
    (project.path / "cat.png").write_bytes(make_png(BLUE))
    replayed = project.run("--digline-replay")
    assert replayed.outcomes["a::contains"] == "error"
    assert replayed.outcomes["b::contains"] == "passed"
    assert project.run("--digline-strict").status == 1


@pytest.mark.parametrize(
    ("provider", "name", "data", "said"),
    [
        ("openai", "gone.png", None, "in case `a`, `gone.png` is not a file"),
        ("openai", "../out.png", None, "leads outside"),
        ("openai", "lfs.png", b"version 1\noid sha256:0", "is named as image/png, but holds something else"),
        ("openai", "old.txt", b"caf\xe9", "is not UTF-8 text"),
        ("openai", "call.zip", b"PK\0\0", "openai/m cannot take `call.zip`, which is application/zip"),
        ("ollama", "bill.pdf", PDF, "ollama/m cannot take `bill.pdf`, which is application/pdf"),
        ("openai", "huge.txt", 51, "over the limit of 50 MB"),
        ("bedrock", "big.png", 4, "Its limit for image/png is 3.75 MB"),
    ],
)
def test_an_unusable_file_is_refused_before_any_call(project, models, provider, name, data, said):
    write_prompt_suite(project, f"{provider}/m", scan=name)
    if data:
        (project.path / name).write_bytes(PNG + bytes(data * 2**20) if isinstance(data, int) else data)
    ran = project.run()
    assert said in ran.text and ran.status != 0 and not models.asked


def test_a_file_that_only_the_judge_cannot_take_is_refused(project, models):
    either = '[{type = "contains", needle = "a"}, '
    either += '{type = "criteria", criteria = ["Kind"], judge = "bedrock/j"}]'
    write_prompt_suite(project, scan="big.png", more=f'[[assertions]]\ntype = "any_of"\nchecks = {either}')
    (project.path / "big.png").write_bytes(PNG + bytes(4 * 2**20))
    assert "the judge bedrock/j cannot take `big.png`" in project.run().text
    assert not models.asked


def test_a_name_that_no_case_has_is_refused_and_a_suspended_case_needs_no_file(project, models):
    cases = [
        {"id": "a", "vars": {"scan": "cat.png"}},
        {"id": "b", "vars": {"scan": "gone.png"}, "suspended": "The scan is lost."},
    ]
    write_prompt_suite(project, cases=cases)
    assert project.promote().status == 0
    project.edit("suite.toml", '["scan"]', '["scans"]')
    assert "`files` names `scans`, which is no case's variable" in project.run().text


def test_a_text_file_that_the_target_would_never_send_is_refused(project, models):
    write_prompt_suite(project, prompt="Summarise the attached.", scan="terms.txt")
    assert "the prompt would never send `terms.txt`. Put `{{scan}}`" in project.run().text
    target = f'type = "http"\nurl = "{models.url}"\noutput_path = "a"\nbody = {{ q = "case.vars.q" }}'
    write_suite(project, target, [{"id": "a", "vars": {"q": "Why?", "scan": "terms.txt"}}])
    assert "the body would never send `terms.txt`" in project.run().text
    assert not models.asked


def test_null_is_a_blank(project, models):
    write_prompt_suite(project, scan=None)
    project.promote()
    assert models.asked[0].prompt == "Read  aloud."


def test_content_in_context_or_metadata_is_stored_as_a_label_and_comes_back_in_a_replay(project):
    write_files(project)
    target = """
        import json

        def report(terms, scan):
            return {"plain": terms.text, "json": json.dumps([terms.text]), "url": scan.data_url}

        def target(case):
            return Response("ok", context=[case.vars["terms"].text], metadata=report(**case.vars))

        class Whole(Contains):
            def __call__(self, inputs):
                files = [File(HERE / name, (HERE / name).read_bytes()) for name in ("terms.txt", "cat.png")]
                assert report(*files).items() <= inputs.metadata["response"].items()
                assert list(inputs.context) == [files[0].text]
                return super().__call__(inputs)
    """
    cases = '[Case("a", {"scan": "cat.png", "terms": "terms.txt"})]'
    project.suite('Whole("ok")', cases, 'files=["scan", "terms"]', textwrap.dedent(target))
    assert project.promote().status == 0
    assert project.run("--digline-replay", "--digline-report=report.json").status == 0
    assert_nothing_holds_content(project)


def read_thumbnails(project):
    project.run()
    main(["report", "-o", "out.html"])
    found = re.findall(r"data:image/\w+;base64,([\w+/=]+)", (project.path / "out.html").read_text())
    return [base64.b64decode(thumbnail) for thumbnail in found]


@pytest.mark.parametrize("name", ["a.png", "a.gif", "a.jpg", "a.webp"])
def test_a_thumbnail_has_no_metadata(project, models, name):
    write_prompt_suite(project, scan=name)
    exif = Image.Exif()
    exif[0x013B] = "Ann Lee"  # The artist.
    Image.new("RGB", (4, 4)).save(project.path / name, exif=exif, comment=b"Ann Lee", xmp=b"Ann Lee")
    assert b"Ann Lee" in (project.path / name).read_bytes()
    (thumbnail,) = read_thumbnails(project)
    assert b"Ann Lee" not in thumbnail
