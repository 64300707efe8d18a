"""Takes an agent through every study, and answers the questions that its owner would ask."""
