"""Language-model back ends: a list of requests in, a list of replies out."""
