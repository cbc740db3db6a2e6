"""The policies of a loop: how they are called, and how a candidate is evaluated and promoted.

The *incumbent* is the policy that decides, and a *candidate* is one on trial beside it. The loop
and the learner use `deployment`, `calling` and `shadow`, and the commands use `promotion` and
`logged`. Start reading at `deployment`.
"""
