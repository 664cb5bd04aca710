"""The faithfulness rule: how probable it is that the evidence supports each claim of a reply.

`analysis` extracts the claims and measures their features, `model` maps those to probabilities,
and `answers` builds the judge's answers. `fitting` fits a model to labelled replies.
"""
