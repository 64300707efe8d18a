"""What a score is compared with."""
