"""`import`: makes a run from an agent's log and its prices."""
