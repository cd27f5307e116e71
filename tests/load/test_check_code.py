"""What the digest of a check's code follows, and what it leaves out."""

import sys
import textwrap

import pytest

from digline.gate.build_spec import build_spec
from digline.load import project_code
from digline.load.loader import load_suite

SUITE = """\
import enum, functools, json, operator, os, re, time, uuid
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
import pydantic
from digline.core import *
from digline.run import *

ENV = os.environ["SETTING"]
SEED = int(os.environ["NUMBER"])
C = None
{code}
suite = Suite("acme", "dev", "desk", [C or LlmRubric("Good?", judge, 0.5, 0.1)], {cases})
def target(case): return "ok"
"""
LIMITS = """\
import enum
N = 5
API_KEY = "sk-one"
class Most(enum.IntEnum):
    WORDS = 7
    LINES = 3
def shared(): return 1
def fits(): return N
"""
FACTORY = "def make(given):\n    return lambda prompt: given\njudge = make({})"
OBJECT = "class J:\n    def __init__(self, given): {}\n    def __call__(self, prompt): ...\njudge = J({})"
CLASS = """
@dataclass(frozen=True)
class K(AssertionBase):
    name: str = "k"
    threshold: float = 0.5
    tolerance: float = 0.0
    accepts: frozenset = TEXT_ONLY
    def __call__(self, inputs): return K
    {}
C = K()
"""
READS = "{}\n@check\ndef C(inputs): return {}"


@pytest.fixture
def digest_of(tmp_path, monkeypatch):
    """Returns a function that loads a suite in a new folder, as on another machine, and digests its check."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    folders = iter(range(100))

    def load(code, limits=LIMITS, cases='[Case("a")]', machine=1):
        folder = tmp_path / str(next(folders))
        folder.mkdir()
        monkeypatch.setenv("SETTING", f"value-{machine}")
        monkeypatch.setenv("NUMBER", str(machine))
        (folder / "cache.json").write_text(f'{{"desk": {machine}}}')
        (folder / "limits.py").write_text(limits)
        (folder / "suite.py").write_text(SUITE.format(code=textwrap.dedent(code), cases=cases))
        found = build_spec(load_suite(folder / "suite.py", None)).config.checks[0].code
        assert found
        return found

    return load


@pytest.mark.parametrize(
    "code",
    [
        *map(
            FACTORY.format,
            [
                "ENV",
                "ENV.encode()",
                '{"auth": "Bearer " + ENV, ENV: 1}',
                'dict(model="m", port=SEED, read_timeout=(SEED, 1), debug=SEED == 1)',
                'os.environ.get("ABSENT" if SEED == 1 else "SETTING", "fallback")',
                'os.environ.get("ABSENT" if SEED == 1 else "SETTING") or "fallback"',
                "os.environ",
                "re.compile(ENV)",
                'Path("/tmp") / ENV',
                "Path(ENV)",
                'Path(__file__).parent / "rules.txt"',
                "NotContains(ENV)",
            ],
        ),
        OBJECT.format("self.id, self.given, self.at = uuid.uuid4().hex, given, SEED", 1),
        OBJECT.format("self.until = time.monotonic() + given", 1),
        OBJECT.format("self.cache = json.loads(given.read_text())", 'Path(__file__).with_name("cache.json")'),
        CLASS.format("DEBUG = SEED == 1; WORDS = re.compile(ENV)"),
        CLASS.format("at: float = field(default_factory=time.monotonic, compare=False)"),
        "def judge(prompt, account=ENV, seed=SEED): ...",
        "def ask(key, retries, prompt): ...\njudge = functools.partial(ask, ENV, SEED)",
        """
        def limited(function):
            last = time.monotonic()
            def wrapper(prompt): return function(prompt), last
            return wrapper
        @limited
        def judge(prompt): ...
        """,
        "def make(given):\n    def judge(prompt): return given\n    given.append(judge)\n    return "
        "judge\njudge = make([])",
    ],
)
def test_another_run_or_machine_has_the_same_digest(digest_of, code):
    assert digest_of(code) == digest_of(code, machine=2)


@pytest.mark.parametrize(
    ("code", "old", "new"),
    [
        (FACTORY.format('"yes"').replace("given", "answer_key"), "yes", "no"),
        (FACTORY.format('("https://a.example", "/admin")'), "/admin", "/root"),
        (FACTORY.format("dict(most=11)"), "11", "12"),
        (FACTORY.format("Fraction(3, 4)"), "3, 4", "1, 4"),
        (FACTORY.format('Decimal("11")'), "11", "12"),
        (FACTORY.format("range(11)"), "11", "12"),
        (FACTORY.format("operator.lt"), ".lt", ".gt"),
        (FACTORY.format('re.compile("yes").search'), "yes", "no"),
        (FACTORY.format('Path(__file__).parent / "hard.txt"'), "hard", "easy"),
        (FACTORY.format('Contains("yes")'), "yes", "no"),
        (FACTORY.format('Length(maximum=11, unit="words")'), "11", "12"),
        ("class Rules: MOST = 11\n" + FACTORY.format("Rules"), "11", "12"),
        ("def make(n):\n    most = n * 2\n    return lambda prompt: most\njudge = make(11)", "11", "12"),
        ("def make():\n    most = 11\n    return lambda prompt: most\njudge = make()", "11", "12"),
        ("judge = [lambda prompt, n=n: n for n in (11, 5)][0]", "11", "12"),
        ("judge = [lambda prompt: prompt * 2, lambda prompt: prompt * 3][0]", "[0]", "[1]"),
        ("def ask(most, prompt): ...\njudge = functools.partial(ask, 11)", "11", "12"),
        ("@functools.cache\ndef judge(prompt): return 11", "11", "12"),
        (OBJECT.format("self.threshold = given", 11), "11", "12"),
        (OBJECT.format("self.__word = given.lower()", '"Yes"'), "Yes", "No"),
        (OBJECT.format('self.n = given\n    __slots__ = ("n",)', 11), "11", "12"),
        (
            "class J(pydantic.BaseModel):\n    n: int\n    def ask(self, prompt): ...\njudge = J(n=11).ask",
            "11",
            "12",
        ),
        ("class Base: MOST = 11\n" + OBJECT.format("pass", 1).replace("J:", "J(Base):"), "11", "12"),
        (
            "def make(n):\n    class J:\n        def __call__(self, p): "
            "return n\n    return J()\njudge = make(11)",
            "11",
            "12",
        ),
        (CLASS.format('BANNED_TOKEN = "yes"'), "yes", "no"),
        (CLASS.format("@functools.cached_property\n    def most(self): return 11"), "11", "12"),
        (CLASS.format("class Rules: MOST = 11"), "11", "12"),
        (CLASS.format("MOST = 5") + "K.MOST = 11", "11", "12"),
        (READS.format("class Rules: MOST = 5\nRules.MOST = 11", "Rules.MOST"), "11", "12"),
        (READS.format('B = {"a": {}}\nB["a"]["m"] = 11', "B"), "11", "12"),
        (READS.format('B = {"a": []}\nB["a"].append(11)', "B"), "11", "12"),
        (READS.format("B = [1, 2]\ndel B[0]", "B"), "B[0]", "B[1]"),
        (READS.format("most = 11\ndef fits(text, most=most): ...", "fits"), "11", "12"),
        (READS.format("most = 11", "(lambda most: most), [most for most in 'a'], most"), "11", "12"),
        (READS.format("from limits import *", "N"), "N = 5", "N = 6"),
        (
            READS.format("try:\n    from limits import N\nexcept ImportError:\n    N = 3", "N"),
            "N = 5",
            "N = 6",
        ),
        (READS.format("import limits as rules", "rules.N.real"), "N = 5", "N = 6"),
        (READS.format("from limits import Most", "Most.WORDS"), "WORDS = 7", "WORDS = 8"),
        ("def judge(prompt):\n    from limits import N\n    return N", "N = 5", "N = 6"),
        (READS.format("from limits import shared", "shared()"), "return 1", "return 2"),
        (READS.format("from limits import *", "shared()"), "return 1", "return 2"),
        (READS.format("import limits", "getattr(limits, 'shared')()"), "return 1", "return 2"),
        (READS.format("import limits\nlimits.N = 11", "limits.shared()"), "11", "12"),
        (READS.format("R = []\n@R.append\ndef rule(): return 11", "R"), "11", "12"),
        (READS.format("@check(threshold=0.6)\ndef inner(inputs): ...", "inner(inputs)"), "0.6", "0.9"),
        (READS.format("ANSWER_KEY = 'yes'", "ANSWER_KEY"), "yes", "no"),
        (READS.format("needs_password = True", "needs_password"), "True", "False"),
        (OBJECT.format("pass", "given=1") + "\njudge.most = 11", "11", "12"),
        (OBJECT.format("pass", "threshold=11").replace("given", "threshold"), "11", "12"),
        (
            "def fits(): return 11\n" + CLASS.format("test: object = 0").replace("K()", "K(test=[fits])"),
            "11",
            "12",
        ),
        (READS.format("class M(pydantic.BaseModel):\n    n: pydantic.conint(le=11)", "M"), "11", "12"),
        (READS.format("class In: n = 11\nclass M:\n    inner: In", "M"), "11", "12"),
        (READS.format("class In: n = 11\nclass M:\n    inner: list['In']", "M"), "11", "12"),
        (CLASS.format("most: pydantic.conint(le=11) = 1"), "11", "12"),
        (READS.format("import limits\nfrom limits import fits\nlimits.N = 11", "fits"), "11", "12"),
        (
            "from digline.providers.openai import OpenAIJudge\n"
            "class J(OpenAIJudge):\n    def __call__(self, prompt): return 11\njudge = J('gpt-4o')",
            "11",
            "12",
        ),
        ("C = PiiAbsent(patterns=[PiiPattern('id', 'x', lambda text: SEED > 11)])", "11", "12"),
    ],
)
def test_an_edit_changes_it(digest_of, code, old, new):
    assert digest_of(code) != digest_of(code.replace(old, new), LIMITS.replace(old, new))


@pytest.mark.parametrize(
    ("code", "old", "new"),
    [
        (CLASS.format(""), "= 0.5", "= 0.9"),
        (CLASS.format(""), "K()", "K(threshold=0.9)"),
        (
            CLASS.format(
                'def __init__(self, threshold=0.6): object.__setattr__(self, "threshold", threshold)'
            ),
            "0.6",
            "0.9",
        ),
        (
            "def make():\n    @check(threshold=0.6)\n    def fits(inputs): ...\n    return fits\nC = make()",
            "0.6",
            "0.9",
        ),
        (READS.format("most = 11", "(lambda most: most), [most for most in 'a']"), "11", "12"),
        (READS.format('os.environ.get("ONE")', "os.sep"), "ONE", "TWO"),
        (READS.format("from limits import API_KEY", "API_KEY"), "sk-one", "sk-two"),
        (FACTORY.format('"sk-one"').replace("given", "api_key"), "sk-one", "sk-two"),
        ("def ask(api_key, prompt): ...\njudge = functools.partial(ask, 'sk-one')", "sk-one", "sk-two"),
        (OBJECT.format("pass", '"sk-one"').replace("given", "api_key"), "sk-one", "sk-two"),
        (CLASS.format("test: object = None").replace("K()", "K('k', 0.6, test=len)"), "0.6", "0.9"),
        (CLASS.format("test: object = None").replace("K()", "K(test=len)"), "K(test", "K(threshold=1, test"),
        ("T = 0.6\n@check(threshold=T)\ndef C(inputs): ...", "0.6", "0.9"),
        (
            FACTORY.format(1) + "\ndef strict(n): return LlmRubric('Good?', make(n), 0.6, 0)\nC = strict(1)",
            "0.6",
            "0.9",
        ),
        ("def grade(prompt): ...\njudge = grade", "grade", "mark"),
        (READS.format("import limits", "limits.shared()"), "N = 5", "N = 6"),
        (
            READS.format("def fits(n): return n", "fits"),
            "n): return n",
            'n: int):\n  "Doc."\n  return (n)  # Hm.',
        ),
    ],
)
def test_a_limit_a_credential_or_what_is_not_read_leaves_it_alone(digest_of, code, old, new):
    assert old in code + LIMITS
    assert digest_of(code) == digest_of(code.replace(old, new), LIMITS.replace(old, new))


def test_it_is_the_same_on_every_python(digest_of):
    body = 'def fits(self, n: int = 1): return [f"{x!r:>{n}} {ENV}" for x in {y: SEED for y in "ab"}]'
    assert digest_of("x = y = 1" + CLASS.format(body)) == "ast_8ca4db908c1c735e"


def test_an_import_is_the_same_on_every_python(digest_of):
    code = "def judge(prompt):\n    import re\n    from os import sep\n    return lambda: 0"
    assert digest_of(code) == "ast_fd92263d45970447"


def test_a_file_is_read_once_for_all_cases(digest_of, monkeypatch):
    read, read_source_file = [], project_code.read_source_file
    monkeypatch.setattr(
        project_code, "read_source_file", lambda path: read.append(path) or read_source_file(path)
    )
    cases = '[Case(f"c{n}", assertions=[LlmRubric("Own?", make(n), 0.5, 0.1)]) for n in range(50)]'
    digest_of(FACTORY.format(1), cases=cases)
    assert len(read) == 1


def test_a_file_that_no_check_reaches_is_not_analysed(digest_of, monkeypatch):
    opened, open_file = [], project_code.SourceFile
    monkeypatch.setattr(
        project_code, "SourceFile", lambda path, text: opened.append(path.name) or open_file(path, text)
    )
    digest_of(READS.format("import limits\nLONGEST = 3", "LONGEST"))
    assert opened == ["suite.py"]


MAKERS = """
from digline.core import *
def make(n): return lambda prompt: n
def graded(n): return LlmRubric("Good?", make(n), 0.5, 0.1, name=f"graded{n > 5}")
def mentions(word): return check(lambda inputs: word in inputs.output, name=word)
class Marker:
    def __init__(self, n): self.n = n
    def __call__(self, prompt): return self.n
    def at_most(self, n): return Marker(n)
"""


@pytest.fixture
def changed_by(tmp_path, monkeypatch):
    """Returns a function that edits a project, and lists the rows whose check then has other code."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(folder, files):
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(textwrap.dedent(text))
        config = build_spec(load_suite(next(folder.rglob("suite.py")), None)).config
        return {
            f"{case}::{check.name}": check.code for case in config.cases for check in config.checks_of(case)
        }

    def edit(files, old, new):
        assert any(old in text for text in files.values())
        before = load(tmp_path / "before", files)
        after = load(tmp_path / "after", {name: text.replace(old, new) for name, text in files.items()})
        return [row for row in before if before[row] != after[row]]

    return edit


def write_suite(checks, cases='[Case("a")]', top="", target="'ok'"):
    return f"""
from functools import partial
from digline import *
{top}
def target(case): return {target}
def rubric(judge, name): return LlmRubric("Good?", judge, 0.5, 0.1, name=name)
suite = Suite("acme", "dev", "desk", [{checks}], {cases})
"""


@pytest.mark.parametrize("top", [MAKERS, "from makers import *", "from makers import Marker, graded, make"])
@pytest.mark.parametrize(
    ("checks", "cases", "rows"),
    [
        ("rubric(make(11), 'x'), Mean('x', 0.5, 0), rubric(make(2), 'y')", "[Case('a')]", ["a::x"]),
        ("rubric(Marker(2), 'x'), rubric(Marker(11), 'y')", "[Case('a')]", ["a::y"]),
        ("rubric(partial(make(2), 1), 'x'), rubric(partial(graded, 11), 'y')", "[Case('a')]", ["a::y"]),
        ("rubric(Marker(2), 'x'), rubric(Marker(2).at_most(11), 'y')", "[Case('a')]", ["a::y"]),
        ("graded(11), graded(2)", "[Case('a')]", ["a::gradedTrue"]),
        ("*[rubric(make(n), 'x') for n in [11]]", "[Case('a')]", ["a::x"]),
        ("*map(graded, [11])", "[Case('a')]", ["a::gradedTrue"]),
        ("check(lambda inputs: 11, name='x'), rubric(lambda prompt: 2, 'y')", "[Case('a')]", ["a::x"]),
        (
            "rubric(make(1), 'x')",
            "[Case('a', assertions=[graded(2)]), Case('b', assertions=[*[], graded(11)])]",
            ["b::gradedTrue"],
        ),
        ("Contains('a')", "[Case(id, assertions=[graded(n)]) for id, n in [('a', 11)]]", ["a::gradedTrue"]),
    ],
)
def test_an_edit_to_an_inline_call_changes_only_the_check_that_it_makes(changed_by, top, checks, cases, rows):
    files = {"suite.py": write_suite(checks, cases, top), "makers.py": MAKERS}
    assert changed_by(files, "11", "12") == rows


def test_a_new_row_in_a_table_of_cases_changes_no_other_cases_check(changed_by):
    cases = "[Case(word, assertions=[mentions(word)]) for word in ['a', 'b']]"
    assert changed_by({"suite.py": write_suite("Contains('a')", cases, MAKERS)}, "'b']", "'b', 'c']") == []


APPLICATION = {
    "shop/__init__.py": "from .chat import answer",
    "shop/prompts.py": "PROMPT = 'Be kind.'",
    "shop/chat.py": "from . import prompts\ndef answer(case): return prompts.PROMPT + 'Hello'",
    "shop/rules.py": "from .prompts import PROMPT\ndef leaks(text): return PROMPT[:11] in text",
}
LEAKS = """
import shop.rules
TONE = 'calm'
@check
def safe(inputs): return shop.rules.leaks(TONE), shop.answer
"""


@pytest.mark.parametrize(
    ("old", "new", "rows"),
    [
        ("kind", "rude", []),
        ("'Be kind.'", "f'Be {\"kind\"} to all.'.strip()", []),
        ("Be kind.", "", ["a::safe"]),
        ("Hello", "Bye", ["a::safe"]),
        ("calm", "loud", ["a::safe"]),
        ("11", "12", ["a::safe"]),
    ],
)
def test_of_what_a_check_shares_with_the_target_only_a_prompt_is_left_out(changed_by, old, new, rows):
    suite = write_suite("safe", top=LEAKS, target="shop.answer(TONE)")
    assert changed_by({**APPLICATION, "suite.py": suite}, old, new) == rows


@pytest.mark.parametrize(
    "shared", ["def shared(): return 11", "shared = 11", "shared = ['a 11']", "shared = 'model-11'"]
)
def test_a_helper_that_the_target_uses_too_is_watched(changed_by, shared):
    top = "import app, helpers\n@check\ndef safe(inputs): return helpers.shared"
    files = {
        "helpers.py": shared,
        "app.py": "from helpers import shared\ndef answer(): return shared, 'Hello'",
        "suite.py": write_suite("safe", top=top, target="app.answer()"),
    }
    assert changed_by(files, "11", "12") == ["a::safe"]


REGISTRY = """
RULES = []
def rule(function):
    RULES.append(function)
    return function
def named(name):
    def decorate(function):
        add(function)
    return decorate
def add(function):
    global RULES
    RULES = [*RULES, function]
def counted(function):
    def wrapper(): RULES.append(1)
    return wrapper
def local(function):
    RULES = []
    RULES.append(function)
"""


@pytest.mark.parametrize("file", ["registry.py", "more/rules.py", "suite.py"])
@pytest.mark.parametrize(
    ("code", "rows"),
    [
        ("@rule\ndef short(): return 11", ["a::safe"]),
        ("@named('short')\nclass Short: most = 11", ["a::safe"]),
        ("@RULES.append\n@staticmethod\ndef short(): return 11", ["a::safe"]),
        ("for most in [11]: add(most)", ["a::safe"]),
        ("import registry\nregistry.add(11)", ["a::safe"]),
        ("from registry import add as put\nput(11)", ["a::safe"]),
        ("@counted\ndef answer(): return 11", []),
        ("if __name__ == '__main__': add(11)", []),
        ("@local\ndef answer(): return 11", []),
    ],
)
def test_what_fills_a_registry_is_watched(changed_by, file, code, rows):
    top = "import more.rules\nfrom registry import *\n@check\ndef safe(inputs): return RULES"
    files = {
        "registry.py": REGISTRY,
        "more/rules.py": "from registry import *",
        "suite.py": write_suite("safe", top=top),
    }
    files[file] += f"\n{code}"
    assert changed_by(files, "11", "12") == rows


def test_what_another_file_calls_in_a_helpers_module_is_no_part_of_a_check(changed_by):
    files = {
        "helpers.py": "MOST = 3\ndef greet(word): print(word)",
        "app.py": "import helpers\nhelpers.greet(11)",
        "suite.py": write_suite("safe", top="import app, helpers\n@check\ndef safe(_): return helpers.MOST"),
    }
    assert changed_by(files, "11", "12") == []


@pytest.mark.parametrize("is_in_suite_file", [True, False])
@pytest.mark.parametrize("shared", ["shared = 11", "class shared: most = 11", "def shared(): return 11"])
def test_what_the_target_reads_in_a_checks_own_file_is_watched(changed_by, shared, is_in_suite_file):
    code = (
        f"from digline import check\n{shared}\n@check\ndef safe(inputs): return shared\ndef judge(p): shared"
    )
    top = code if is_in_suite_file else "from own import *"
    suite = write_suite("safe, rubric(judge, 'x')", top=top, target="shared")
    assert changed_by({"own.py": code, "suite.py": suite}, "11", "12") == ["a::safe", "a::x"]


@pytest.mark.parametrize("target", ["safe(case)", "suite.name"])
def test_a_check_that_the_target_uses_keeps_its_helpers(changed_by, target):
    suite = write_suite("safe", top=LEAKS, target=target)
    assert changed_by({**APPLICATION, "suite.py": suite}, "11", "12") == ["a::safe"]


def test_so_does_a_check_among_cases_that_the_target_reads(changed_by):
    top = "from shop.rules import *\nCASES = [Case('a', assertions=[check(lambda _: leaks(''), name='x')])]"
    suite = write_suite("Contains('a')", "CASES", top, target="CASES")
    assert changed_by({**APPLICATION, "suite.py": suite}, "11", "12") == ["a::x"]


def test_the_projects_package_is_followed_though_it_is_not_on_the_path(changed_by):
    top = "@check\ndef safe(inputs):\n    from shop.rules import leaks\n    return leaks('')"
    files = {f"src/{name}": text for name, text in APPLICATION.items()}
    files |= {"pyproject.toml": "", "evals/suite.py": write_suite("safe", top=top)}
    assert changed_by(files, "11", "12") == ["a::safe"]


def test_modules_that_import_each_other_are_followed(changed_by):
    files = {
        "one.py": "from two import *\nimport two.x as x\ndef ping(): return pong(), x.y",
        "two.py": "from one import *\nfrom one import x\ndef pong(): return ping(), 11",
        "suite.py": write_suite(
            "safe", top="@check\ndef safe(inputs):\n    import one\n    return one.ping()"
        ),
    }
    assert changed_by(files, "11", "12") == ["a::safe"]


def test_a_package_of_star_imports_is_followed(changed_by):
    files = {f"shop/{name}.py": f"def {name}(): return '{name}11'" for name in ("one", "two", "six", "ten")}
    files["shop/__init__.py"] = "\n".join(f"from {path[:-3].replace('/', '.')} import *" for path in files)
    files["suite.py"] = write_suite("safe", top="import shop\n@check\ndef safe(inputs): return shop.two()")
    assert changed_by(files, "two11", "two12") == ["a::safe"]
