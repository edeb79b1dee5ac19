"""Plays a recording: as it was measured, measured again, or sent to another monitor."""
