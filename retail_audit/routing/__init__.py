"""Hands a run or a study file to the study that it belongs to."""
