"""Predictors that are trained on earlier dates."""
