"""Fills orders and keeps the account of one stock over one window."""
