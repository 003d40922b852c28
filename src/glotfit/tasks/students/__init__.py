"""Distillation: what the students of every task share."""
