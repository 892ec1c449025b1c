"""Tries to fool a task's verifier, with agents that give wrong answers or cheat."""
