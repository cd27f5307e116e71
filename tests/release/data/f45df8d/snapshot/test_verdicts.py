from digline import Contains, CostBudget, EvaluatorInputs, JudgeReply, Length, LlmRubric, Repeated


def grader(prompt):
    return JudgeReply(0.8, "Graded.")


def test_greeting(digline_snapshot):
    inputs = EvaluatorInputs("Hello")
    assert {"a": [Contains("H")(inputs), Contains("x")(inputs), Length(1, 9)(inputs)]} == digline_snapshot


def test_votes_and_budget(digline_snapshot):
    inputs = EvaluatorInputs("Hello", input="Greet me.", cost_usd=0.002)
    kind = Repeated(LlmRubric("Is it kind?", grader, 0.5, 0.05), 3, "2/3")
    assert [kind(inputs), CostBudget(0.01, 0.05)(inputs)] == digline_snapshot
