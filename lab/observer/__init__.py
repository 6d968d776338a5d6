"""Watches the lab from outside: records a history of events, then judges it."""
