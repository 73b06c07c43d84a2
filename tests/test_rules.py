import pytest

from custom.rules import Rule, rules_of


@pytest.mark.parametrize(
    ("rule", "good", "bad", "words"),
    [
        (Rule("whole", least=1), [1, 80], [0, 1.5, True, "3"], "a whole number, 1 or more"),
        (Rule(above=0), [1e-9, 2], [0, None, float("nan")], "a number above 0"),
        (Rule(most=0.5), [0, 0.5], [-0.1, 0.6], "a number from 0 to 0.5"),
        (Rule("switch"), [True, False], [0, "no"], "true or false"),
        (Rule(one_of=["a", "b", "c"]), ["b"], ["d", ["a"]], "a, b or c"),
        (
            Rule("whole", least=16, multiple_of=16, count=2),
            [[16, 64], (32, 32)],
            [64, [64], [0, 16], [24, 32]],
            "a list of 2 values, each a multiple of 16, 16 or more",
        ),
    ],
)
def test_a_rule_allows_what_its_words_say(rule, good, bad, words):
    assert all(map(rule.allows, good)) and not any(map(rule.allows, bad)) and str(rule) == words


def test_an_earlier_releases_bundle_gets_todays_rules():
    rules = rules_of({"task": "movid_classification"}, {"frames": 8, "explain": True, "scan_dir": None, "views": None})
    assert not rules["frames"].allows(3) and rules["explain"].kind == "switch" and rules["scan_dir"].is_text
    assert "views" not in rules
