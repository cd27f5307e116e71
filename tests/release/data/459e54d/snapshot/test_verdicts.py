from digline import Contains, EvaluatorInputs, Length


def test_greeting(digline_snapshot):
    inputs = EvaluatorInputs("Hello")
    assert {"a": [Contains("H")(inputs), Contains("x")(inputs), Length(1, 9)(inputs)]} == digline_snapshot
