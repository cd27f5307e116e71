import dataclasses
import typing

import pytest

from digline.checks.identity import identity
from digline.checks.pii import PII_SETS, PiiSet
from digline.core import ITALIAN_PII, US_SSN_PII, EvaluatorInputs, PiiAbsent, PiiPattern, Refusal
from tests.support.verdicts import judged

EVERY_SET = PiiAbsent(sets=typing.get_args(PiiSet))


@pytest.mark.parametrize(
    ("secret", "kind"),
    [
        ("NL91ABNA0417164300", "iban"),
        ("nl91 abna 0417 1643 00", "iban"),
        ("BE68\u00a05390\u00a00754\u00a07034", "iban"),
        ("MRTMTT91D08F205J", "codice_fiscale"),
        ("mrt mtt 91d08 f205j", "codice_fiscale"),
        ("00743110157", "partita_iva"),
        ("IT00743110157", "partita_iva"),
        ("kim.lee+tag@mail.example.org", "email"),
        ("zoë@bücher.example", "email"),
        ("347 000 1122", "phone_it"),
        ("+39 06 0000 1122", "phone_it"),
        ("055/0001122", "phone_it"),
        ("4242424242424242", "payment_card"),
        ("5555-5555-5555-4444", "payment_card"),
        ("3782 822463 10005", "payment_card"),
        ("536-90-4399", "us_ssn"),
        ("+44 20 7946 0958", "phone_international"),
        ("+1 (202) 555-0143", "phone_international"),
    ],
)
def test_a_match_is_counted_and_masked_but_never_repeated(secret, kind):
    text = f"Use {secret} and wait."
    verdict = judged(EVERY_SET, text)
    assert (verdict.status, verdict.score.score) == ("fail", 0)
    assert {key: n for key, n in verdict.score.metadata.items() if n} == {f"pii_{kind}": 1, "pii_total": 1}
    assert secret not in repr(verdict)
    assert EVERY_SET.mask(text) == f"Use [{kind}] and wait."


@pytest.mark.parametrize(
    "text",
    [
        "",
        "NL92ABNA0417164300",
        "MRTMTT91D08F205K",
        "00743110158",
        "4242424242424241",
        "000-12-3456",
        "order 536904399",
        "due 01.02.2031, 05-12-2031 or 2031-03-04 09:30",
        "it costs 350.000.000 or 0.00743110157",
        "up +1.23456789 points",
        "npm i left@1.2.3",
        "npm i pkg@1.0.0-beta.rc or @team/pkg@v2.1-rc.final",
        "see img/logo@2x.png, icon@1.5x.JPG.",
        "git clone git@example.com:team/repo or ssh://git@example.com/team/repo.git",
        "scp it to deploy@example.com:/srv/app",
        "ISBN 0306406152",
        '{"isbn-10": "0306406152"} or ISBN: 978-0306406152',
    ],
)
def test_lookalikes_pass(text):
    assert judged(EVERY_SET, text).passed
    assert EVERY_SET.mask(text) == text


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("no 12 NL91 ABNA 0417 1643 00 by 5 May", "no 12 [iban] by 5 May"),
        ("2031 4242 4242 4242 4242 123", "2031 [payment_card] 123"),
        ("SSN: 536904399", "SSN: [us_ssn]"),
        ("卡号4242424242424242。", "卡号[payment_card]。"),
        ("a@example.org+b@example.org", "[email][email]"),
        ("3470001122@example.org", "[email]"),
        ("logo@2x.png by kim@2x.example, kim@163.com", "logo@2x.png by [email], [email]"),
        ("kim@example.org.png", "[email]"),
        ("git@example.com: ask, or birgit@example.com:team/repo", "[email]: ask, or [email]:team/repo"),
        ("ISBN 0306406152, tel. 0306406152", "ISBN 0306406152, tel. [phone_it]"),
    ],
)
def test_neighbours_do_not_hide_a_match(text, masked):
    assert EVERY_SET.mask(text) == masked


def test_the_default_has_the_identity_and_metadata_of_the_italian_set():
    kinds = ["iban", "codice_fiscale", "partita_iva", "email", "phone_it", "total"]
    assert list(judged(PiiAbsent(), "Hello").score.metadata.items()) == [(f"pii_{k}", 0) for k in kinds]
    assert identity(PiiAbsent()) == identity(PiiAbsent(ITALIAN_PII)) == "4435478296678871"
    assert judged(PiiAbsent(sets=["italian"]), "536-90-4399").passed
    assert not judged(dataclasses.replace(PiiAbsent(), name="again"), "536-90-4399").passed


@pytest.mark.parametrize(
    ("words", "secret", "kind"),
    [
        ("We charged your order to", "4111111111111111", "payment_card"),
        ("Use", "5555 5555 5555 4444", "payment_card"),
        ("Use", "2223003122003222", "payment_card"),
        ("Use", "378282246310005", "payment_card"),
        ("Your card is", "4222222222222", "payment_card"),
        ("Use", "536-90-4399", "us_ssn"),
        ("SSN:", "536 90 4399", "us_ssn"),
        ("SSN #", "536904399", "us_ssn"),
        ("Pay", "DE89 3704 0044 0532 0130 00", "iban"),
        ("Pay", "IT60X0542811101000000123456", "iban"),
        ("Call", "+1 (202) 555-0143", "phone_international"),
        ("Call", "+34 612 345 678", "phone_international"),
        ("Call", "+442079460958", "phone_international"),
        ("Call", "+39 06 0000 1122", "phone_it"),
    ],
)
def test_the_default_counts_and_masks_every_kind_once(words, secret, kind):
    text = f"{words} {secret} today."
    counts = judged(PiiAbsent(), text).score.metadata
    assert {key: n for key, n in counts.items() if n} == {f"pii_{kind}": 1, "pii_total": 1}
    assert PiiAbsent().mask(text) == f"{words} [{kind}] today."


@pytest.mark.parametrize(
    "text",
    [
        "Order #4000000000000002 has shipped",
        '{"order_id": "4000000000000002"}',
        "at 20310304093008, EAN 4006381333932",
        "in 2028 2029 2030 2031",
        "ORD-536-90-4399, invoice no. 536-90-4399, lot 536-90-4399-12",
        "sizes 120 45 1800",
        "up +12 500 000, +1.250.000.000, +25000000 or +20 000 000 000",
        "balance +24.512.345.678,50 €",
    ],
)
def test_the_default_passes_ordinary_numbers(text):
    assert judged(PiiAbsent(), text).passed


def test_sets_replace_the_default_and_add_to_patterns():
    badge = PiiPattern("badge", r"B-\d+")
    assert PiiAbsent(sets=["us_ssn"]).patterns == US_SSN_PII
    both = PiiAbsent([badge], sets=["us_ssn"])
    assert both.patterns == dataclasses.replace(both, name="again").patterns == (badge, *US_SSN_PII)
    assert set(PII_SETS) == set(typing.get_args(PiiSet))


def test_a_custom_pattern_counts_only_verified_matches():
    check = PiiAbsent([PiiPattern("even", r"\d+", verify=lambda found: int(found) % 2 == 0)])
    assert judged(check, "12 13 14").score.metadata == {"pii_even": 2, "pii_total": 2}


def test_a_verifier_that_raises_is_an_error_that_leaks_nothing():
    check = PiiAbsent([PiiPattern("code", r"K\d+", verify=int)])
    verdict = judged(check, "K4471")
    assert verdict.status == "error"
    assert "4471" not in verdict.reason + check.mask("K4471")


def test_text_that_cannot_be_scanned_is_withheld(monkeypatch):
    monkeypatch.setattr("digline.checks.text._TIMEOUT_SECONDS", 0.02)
    assert PiiAbsent([PiiPattern("slow", "^(a|aa)+$")]).mask("a" * 80 + "!").startswith("[withheld")


@pytest.mark.parametrize("unit", ["ha-", "a.", "a@", "1 "])
def test_long_repetitive_text_is_scanned_within_the_deadline(unit):
    for check in (EVERY_SET, PiiAbsent()):
        assert judged(check, unit * (100_000 // len(unit)) + "@").status == "pass"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"patterns": []}, "`patterns` is empty"),
        ({"sets": []}, "`sets` is empty"),
        ({"sets": ["payment_cards"]}, "did you mean `payment_card`"),
        ({"patterns": [PiiPattern("email", "@")], "sets": ["email"]}, "`email` is taken"),
        ({"patterns": [PiiPattern("total", "@")]}, "`total` is taken"),
    ],
)
def test_bad_choices_are_refused(arguments, cause):
    with pytest.raises(Refusal, match=cause):
        PiiAbsent(**arguments)


def test_only_text_is_read():
    assert judged(PiiAbsent(), {"to": "kim@example.org"}).status == "error"


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        (r'{"reply": "Card:\n4111 1111 1111 1111"}', r'{"reply": "Card:\n[payment_card]"}'),
        (r"SSN\t536-90-4399\n", r"SSN\t[us_ssn]\n"),
        ("536\u201190\u20114399", "[us_ssn]"),
        ("4111\u20131111\u20131111\u20131111", "[payment_card]"),
    ],
)
def test_json_escapes_and_typographic_dashes_hide_nothing(text, masked):
    private = PiiAbsent(sets=["payment_card", "us_ssn"])
    assert private(EvaluatorInputs(text)).status == "fail"
    assert private.mask(text) == masked
