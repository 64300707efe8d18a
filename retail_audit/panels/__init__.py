"""Market data: users' tables, exchange grids and the simulated market."""
