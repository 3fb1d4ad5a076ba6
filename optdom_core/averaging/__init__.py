"""Averages of weights, along one run or across several, which are scored in place of the trained ones."""
