"""`check`: tries a policy on simulated days, and names what would spoil its audit."""
