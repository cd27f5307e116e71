import pytest

from digline.run.secrets import keep_secret, scrub


@pytest.fixture(autouse=True)
def none_known(monkeypatch):
    monkeypatch.setattr("digline.run.secrets._known", ())


def test_a_long_secret_is_masked_anywhere_and_a_short_one_only_as_a_word():
    keep_secret("sk-0123456789\n")
    keep_secret("en")
    assert scrub("xsk-0123456789x") == "x[secret]x"
    assert scrub(r"open ten, lang=en, \nen") == r"open ten, lang=[secret], \n[secret]"
