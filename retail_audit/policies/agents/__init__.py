"""The published agents: FinHEAR, FinMem and FinAgent."""
