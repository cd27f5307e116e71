import dataclasses
import datetime
import enum
import subprocess
import sys
from collections.abc import Callable
from decimal import Decimal
from typing import Literal
from uuid import UUID

import pydantic
import pytest

from digline.core import Equals, Fields, JsonSchema, Message, Refusal
from digline.core.data import dump_models
from tests.support.verdicts import judged


class Size(enum.Enum):
    LARGE = "large"


VALUES = {
    "size": Size.LARGE,
    "at": datetime.datetime(2024, 5, 1, 9, tzinfo=datetime.UTC),
    "day": datetime.date(2024, 5, 1),
    "price": Decimal("1.50"),
    "id": UUID(int=1),
    "tags": set("fedcba"),
    "pair": (1, 2),
    "by_size": {Size.LARGE: 1},
}
PLAIN = {
    "size": "large",
    "at": "2024-05-01T09:00:00Z",
    "day": "2024-05-01",
    "price": 1.5,
    "id": "00000000-0000-0000-0000-000000000001",
    "tags": list("abcdef"),
    "pair": [1, 2],
    "by_size": {"large": 1},
}


class Card(pydantic.BaseModel):
    kind: Literal["card"] = "card"


class Cash(pydantic.BaseModel):
    kind: Literal["cash"] = "cash"


class Order(pydantic.BaseModel):
    """An order."""

    seat_count: int = pydantic.Field(alias="seatCount", gt=0, examples=[2])
    payment: Card | Cash = pydantic.Field(Cash(), discriminator="kind")
    price: Decimal = Decimal(1)
    earlier: "Order | None" = None


@pytest.mark.parametrize(
    "cls",
    [
        dataclasses.make_dataclass("Thing", list(VALUES)),
        pydantic.create_model("Thing", **{key: (type(each), ...) for key, each in VALUES.items()}),
    ],
)
def test_both_sorts_of_model_give_the_same_data_at_any_depth(cls):
    outer = dataclasses.make_dataclass("Outer", ["inner"])
    assert dump_models({"all": [outer(cls(**VALUES))]}) == {"all": [{"inner": PLAIN}]}


def test_what_is_no_model_stays_as_it_is():
    value = {"talk": (Message("user", "Hi"),), "day": VALUES["day"], "class": Order}
    assert dump_models(value) == value


def test_a_model_that_holds_itself_is_an_error():
    loop = dataclasses.make_dataclass("Loop", ["next"])(None)
    loop.next = loop
    assert judged(Fields(), loop, expected={"next": 1}).status == "error"


@pytest.mark.parametrize("check", [Equals(), Fields(), JsonSchema(Order)])
def test_a_check_can_be_called_on_models(check):
    assert judged(check, Order(seatCount=2), expected=Order(seatCount=2)).passed


@pytest.mark.parametrize("check", [Equals(), Fields()])
def test_a_plain_expected_is_converted_as_the_answer_is(check):
    cls = pydantic.create_model("Thing", **{key: (type(each), ...) for key, each in VALUES.items()})
    answer, values = dump_models(cls(**VALUES)), {**VALUES, "by_size": {"large": 1}}
    for price, status in ((1.5, "pass"), (Decimal("1.500"), "pass"), (Decimal("1.51"), "fail")):
        assert judged(check, answer, expected={**values, "price": price}).status == status


def test_a_decimal_too_long_for_a_float_keeps_its_digits():
    answer = dump_models(Order(seatCount=1, price=Decimal("0.10000000000000000000010")))
    assert answer["price"] == "0.1000000000000000000001"
    assert judged(Fields(), answer, expected={"price": 0.1}).status == "fail"
    assert judged(Fields(abs_tol=0.001), answer, expected={"price": 0.1}).status == "pass"


@pytest.mark.parametrize(
    ("aliases", "read_as"),
    [
        ({"alias": "in"}, "in"),
        ({"serialization_alias": "out"}, "price"),
        ({"validation_alias": "in"}, "in"),
        ({"validation_alias": pydantic.AliasChoices("in", "i"), "serialization_alias": "out"}, "in"),
    ],
)
def test_a_model_with_aliases_fits_its_own_class(aliases, read_as):
    cls = pydantic.create_model("Priced", price=(Decimal, pydantic.Field(gt=0, **aliases)))
    check, model = JsonSchema(cls), cls(**{read_as: "12.50"})
    for answer in (model, dump_models(model), {read_as: 1}, f'{{"{read_as}": 1}}'):
        assert judged(check, answer).status == "pass"
    for answer in ({}, dict.fromkeys(dump_models(model), -1), '{"out": 1}'):
        assert judged(check, answer).status == "fail"


def test_a_pydantic_class_is_its_schema():
    assert JsonSchema(Order) == JsonSchema(Order.model_json_schema())
    verdict = judged(JsonSchema(Order), '{"seatCount": 1, "earlier": {"seatCount": 0}}')
    assert (verdict.status, "$.earlier" in verdict.reason) == ("fail", True)


@pytest.mark.parametrize(
    "schema", [Order(seatCount=1), dict, pydantic.create_model("Odd", f=(Callable, ...))]
)
def test_what_has_no_schema_is_refused(schema):
    with pytest.raises(Refusal, match="pydantic class"):
        JsonSchema(schema)


def test_pydantic_is_not_imported():
    program = (
        "import sys, dataclasses; from digline import *\n"
        "thing = dataclasses.make_dataclass('Thing', ['a'])(1)\n"
        "assert JsonSchema({'required': ['a']})(EvaluatorInputs(thing)) and 'pydantic' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
