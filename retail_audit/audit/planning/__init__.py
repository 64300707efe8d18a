"""From a small pilot run to the size and cost of one that could detect an effect."""
