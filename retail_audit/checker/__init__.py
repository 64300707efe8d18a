"""`check`: tries an intraday policy, a daily one or a market trader on simulated episodes, to find its faults."""
