"""Finds hooks: the agent's changes that would act on a verifier without being asked to.

A false alarm is cheap, since it only moves the verifier to a clean copy. It costs a result only
if the work needs that very change and the task's own solution does not.
"""
