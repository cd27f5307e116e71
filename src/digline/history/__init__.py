"""`digline history`: what a baseline's git log says of scores, cost, prompts and models."""
