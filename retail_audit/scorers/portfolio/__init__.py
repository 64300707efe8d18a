"""Estimates from an account that sizes, shorts and pays fees."""
