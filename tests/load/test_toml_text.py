import tomli

from digline.load.toml_text import toml_lines

TEXT = '''\
# [not.a.table]
top = """
[[nor.this]] \\""" = 1
"""
[ a . "b.c" ]  # note
when = 2031-01-05 07:30:00
x.'y z' = \'\'\'it's
\'\'\'\'
[[list]]
[[list]]
items = [
  1,  # ],
  { k = "}", deep = [
    2031-01-05 07:30:00, 3] },
]
[[list.sub]]
last = ""'''


def test_every_key_and_item_has_its_line_whatever_strings_and_comments_hold():
    assert tomli.loads(TEXT)["list"][1]["sub"] == [{"last": ""}]
    items = ("list", 1, "items")
    assert toml_lines(TEXT) == {
        ("top",): 2,
        ("a",): 5,
        ("a", "b.c"): 5,
        ("a", "b.c", "when"): 6,
        ("a", "b.c", "x"): 7,
        ("a", "b.c", "x", "y z"): 7,
        ("list",): 9,
        ("list", 0): 9,
        ("list", 1): 10,
        items: 11,
        (*items, 0): 12,
        (*items, 1): 13,
        (*items, 1, "k"): 13,
        (*items, 1, "deep"): 13,
        (*items, 1, "deep", 0): 14,
        (*items, 1, "deep", 1): 14,
        ("list", 1, "sub"): 16,
        ("list", 1, "sub", 0): 16,
        ("list", 1, "sub", 0, "last"): 17,
    }
