"""Feeds a recorded run's measurements through the controller again."""
