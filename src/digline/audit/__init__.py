"""`digline audit`: measures how far a judged check agrees with labelled answers.

What options, files and messages call a mark, the code calls a label, to tell it from pytest's marks.
"""
