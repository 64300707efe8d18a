"""Point-in-time daily data: bars, index membership and documents."""
