"""`--digline-changed`: finds the files that a suite is made of, and compares them with a commit."""
