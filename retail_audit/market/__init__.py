"""The call-auction experiment, in which agents trade with each other."""
