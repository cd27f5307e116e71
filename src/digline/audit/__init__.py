"""`digline audit`: measures how far a judged check agrees with labelled answers."""
