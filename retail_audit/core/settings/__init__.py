"""The settings that users give, as frozen records."""
